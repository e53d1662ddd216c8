"""The ways out of a Dataset, and `audiolake.reshard`."""

from audiolake.view import View


class Exporting(View):
    pass
