"""A box of water in OpenMM, with particle-mesh Ewald sums, checked against its reference platform."""

from typing import Any

import numpy as np
import openmm
from openmm import app, unit

STEPS = 20

field = app.ForceField("tip3p.xml")
box = app.Modeller(app.Topology(), [])
box.addSolvent(field, boxSize=openmm.Vec3(2.2, 2.2, 2.2) * unit.nanometer)
system = field.createSystem(box.topology, nonbondedMethod=app.PME, nonbondedCutoff=1 * unit.nanometer)


def simulate(platform: str) -> tuple[float, Any, Any]:
    """The first energy and forces, and the positions after some steps."""
    integrator = openmm.VerletIntegrator(0.5 * unit.femtosecond)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName(platform))
    context.setPositions(box.positions)
    first = context.getState(getEnergy=True, getForces=True)
    integrator.step(STEPS)
    positions = context.getState(getPositions=True).getPositions(asNumpy=True)
    quantities = first.getPotentialEnergy(), first.getForces(asNumpy=True), positions
    energy, forces, positions = (quantity.value_in_unit_system(unit.md_unit_system) for quantity in quantities)
    return energy, forces, positions


(energy, forces, positions), expected = simulate("OpenCL"), simulate("Reference")
np.testing.assert_allclose(energy, expected[0], rtol=1e-4)
assert np.linalg.norm(forces - expected[1]) < 1e-3 * np.linalg.norm(expected[1]), "the forces differ"
np.testing.assert_allclose(positions, expected[2], atol=1e-4)

print("all correct")
