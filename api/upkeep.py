"""The Dataset methods for versions and upkeep."""

from audiolake.view import View


class Upkeep(View):
    pass
