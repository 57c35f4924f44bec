"""The launch site of a pointer kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from triton import OutOfResources

from tgc.runtime.devices import Device
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.plans import Plan, make_plan
from tgc.runtime.launch.site import Site
from tgc.runtime.pointers.grids import Sizes, as_grid
from tgc.runtime.pointers.search import KernelSearch, grid_for
from tgc.runtime.pointers.table import Description
from tgc.runtime.specialise import remember
from tgc.runtime.tuning.search import Search


class PointerKernel(Site):
    """It takes the fields of a `Description`. A grid that the caller gives is the last of a launch's values."""

    def __init__(self, *fields: Any, **named: Any) -> None:
        self.description = kernel = Description(*fields, **named)
        super().__init__(
            kernel.digest, len(kernel.tensors), len(kernel.values) + kernel.takes_grid, len(kernel.selectors), True
        )

    def search(
        self, device: Device, tensors: Sequence[torch.Tensor | None], values: Sequence[Any], selectors: Sequence[Any]
    ) -> KernelSearch:
        return KernelSearch(self.description, device, tensors, values, selectors)

    def finish(self, search: Search[Any], plan: Plan) -> Plan:
        """The grid is no part of the key, so the chosen configuration gets a plan for each grid that it meets."""
        kernel = self.description
        if not kernel.takes_grid:
            return plan
        assert isinstance(search, KernelSearch)
        trial, count = search.latest, len(kernel.tensors)
        plans: dict[Sizes, Plan] = {as_grid(trial.grid): plan}

        def over_any_grid(*args: Any) -> None:
            sizes = grid_for(kernel, args[-1], trial.known, args[:count], args[2 * count :])
            try:
                grid = as_grid(sizes)
            except LaunchError as error:
                raise LaunchError(f"{kernel.name}: {error}") from None
            if (found := plans.get(grid)) is None:
                recipe = search.recipe_over(trial, grid)
                try:
                    found = make_plan(recipe, search.device)
                except OutOfResources as error:
                    raise LaunchError(f"{kernel.name}: it does not fit the GPU over the grid {grid}: {error}") from None
                remember(plans, grid, found)
            found(*args)

        return over_any_grid
