"""The family behind `method="gibbs"`, and behind "auto" where a variable is discrete."""

import numpy as np

from bayesjax import kernels
from bayesjax.sampling.sweeps import Plan, SweepSampler


class GibbsSampler(SweepSampler):
    def make_plan(self) -> Plan:
        target, blocks, updates = self.target, [], {}
        for site in target.sites:
            if site.block and site.discrete:
                support = site.constraint
                if support is not None and np.max(support.high) - np.min(support.low) < 1000:
                    values = np.arange(np.min(support.low), np.max(support.high) + 1)
                    blocks.append(kernels.enumeration(site.slice, values, name=site.block))
                    updates[site.block] = "enumeration"
                else:
                    blocks.append(kernels.block(site.slice, kernels.integer_walk, name=site.block))
                    updates[site.block] = "integer random walk"
        if not target.discrete.all():
            blocks.append(kernels.block(~target.discrete, kernels.nuts, name="continuous"))
        updates = {name: updates.get(name, "NUTS") for name in target.layout.slices}
        return Plan(kernels.gibbs(target.density, blocks), "Gibbs", updates)
