"""The Dataset methods for seeing and hearing a corpus."""

from audiolake.view import View


class Exploring(View):
    pass
