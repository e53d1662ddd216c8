"""The Dataset methods that change rows and columns."""

from audiolake.view import View


class Curating(View):
    pass
