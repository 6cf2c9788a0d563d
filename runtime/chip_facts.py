"""What is said of a program's fit and cost on the chip."""

from __future__ import annotations

from onespike.compiler.targets.loihi.cost import Cost
from onespike.runtime.text import scaled, several


def chip_facts(chip: Cost) -> dict[str, str]:
    return {
        "Fit": f"{several(chip.cores, 'core')} on {several(chip.chips, 'chip')}, "
        f"{chip.io_cores} of them for input and output",
        "Estimates": "from Loihi 1's published costs and Intel's logs of Loihi 2; not measured",
        "Chip time": f"{scaled(chip.seconds, 's')} between samples, latency "
        f"{scaled(chip.latency_seconds, 's')}; {scaled(chip.adapter_seconds, 's')} between "
        "samples through Lava's adapters",
        "Energy": f"{scaled(chip.joules, 'J')} a sample, and {scaled(chip.idle_watts, 'W')} idle",
    }
