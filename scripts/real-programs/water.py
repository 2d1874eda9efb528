"""A box of water in OpenMM, checked against its reference platform."""

from functools import cached_property
from typing import Any

import numpy as np
import openmm
import timing
from openmm import app, unit

STEPS = 10
METHODS = {"PME": app.PME, "cutoff": app.CutoffPeriodic}

field = app.ForceField("tip3p.xml")
box = app.Modeller(app.Topology(), [])
box.addSolvent(field, boxSize=openmm.Vec3(2.2, 2.2, 2.2) * unit.nanometer)
start = np.array(box.positions.value_in_unit(unit.nanometer))


class Simulation:
    def __init__(self, method: Any, platform: str) -> None:
        self.system = field.createSystem(box.topology, nonbondedMethod=method, nonbondedCutoff=1 * unit.nanometer)
        self.integrator = openmm.VerletIntegrator(0.5 * unit.femtosecond)
        self.platform = openmm.Platform.getPlatformByName(platform)

    @cached_property
    def context(self) -> Any:
        return openmm.Context(self.system, self.integrator, self.platform)

    def run(self) -> tuple[float, Any, Any]:
        """The first energy and forces, and the positions after some steps."""
        self.context.setPositions(start)
        self.context.setVelocities(0 * start)
        first = self.context.getState(getEnergy=True, getForces=True)
        self.integrator.step(STEPS)
        positions = self.context.getState(getPositions=True).getPositions(asNumpy=True)
        quantities = first.getPotentialEnergy(), first.getForces(asNumpy=True), positions
        energy, forces, positions = (quantity.value_in_unit_system(unit.md_unit_system) for quantity in quantities)
        return energy, forces, positions


for name in filter(timing.is_chosen, METHODS):
    expected = Simulation(METHODS[name], "Reference").run()
    for energy, forces, positions in timing.measure(name, Simulation(METHODS[name], "OpenCL").run):
        np.testing.assert_allclose(energy, expected[0], rtol=1e-4)
        assert np.linalg.norm(forces - expected[1]) < 1e-3 * np.linalg.norm(expected[1]), "the forces differ"
        np.testing.assert_allclose(positions, expected[2], atol=1e-4)

print("all correct")
