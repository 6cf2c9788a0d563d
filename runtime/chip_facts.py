"""What is said of a program's fit and cost on the chip."""

from __future__ import annotations

from onespike.compiler.targets.loihi.cost import Cost
from onespike.runtime.text import scaled, several


def chip_facts(chip: Cost) -> dict[str, str]:
    facts = {}
    facts["Fit"] = f"{several(chip.cores, 'core')} on {several(chip.chips, 'chip')}"
    facts["Estimates"] = (
        f"{scaled(chip.seconds, 's')} and {scaled(chip.joules, 'J')} a sample, "
        "from Loihi 1's published costs; not measured"
    )
    return facts
