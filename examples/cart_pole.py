"""Balance a simulated cart-pole with spikes, live in Lava: python examples/cart_pole.py [FRAMES]

Each push depends on the one before, so the samples cannot be given ahead. One run of Lava stays
alive, and answers each state as it comes.
"""

import sys

import numpy as np
import onnx.parser

import onespike

CART, POLE, HALF_LENGTH, GRAVITY, TICK = 1.0, 0.1, 0.5, 9.8, 0.02  # kg, kg, m, m/s², s

# Feedback on the cart's place and speed and on the pole's angle and spin, for a motor of 10 N.
CONTROLLER = """
<ir_version: 8, opset_import: ["": 17]>
controller (float[n, 4] state) => (float[n, 1] force)
<float[4, 1] gains = {0.1, 0.23, 3.2, 0.8}, float strongest = {10}>
{
    wanted = MatMul(state, gains)
    limited = Tanh(wanted)
    force = Mul(limited, strongest)
}
"""


def advance(state, force):
    """The state a tick later, by the equations of a pole hinged on a cart without friction."""
    _, speed, angle, spin = state
    mass, sine, cosine = CART + POLE, np.sin(angle), np.cos(angle)
    pull = (force + POLE * HALF_LENGTH * spin**2 * sine) / mass
    turning = (GRAVITY * sine - cosine * pull) / (HALF_LENGTH * (4 / 3 - POLE * cosine**2 / mass))
    speeding = pull - POLE * HALF_LENGTH * turning * cosine / mass
    return state + TICK * np.array([speed, speeding, spin, turning])


reach = np.array([1, 1, 0.2, 1])  # of the states that the controller is to handle
states = np.random.default_rng(0).uniform(-reach, reach, (2000, 4))
program = onespike.compile(onnx.parser.parse_model(CONTROLLER), calibration=states, period=64)

frames = int(sys.argv[1]) if len(sys.argv) > 1 else 150
steered = left_alone = np.array([0, 0, 0.1, 0])
with program.stream(backend="lava") as live:
    for frame in range(1, frames + 1):
        (force,) = live.step(steered)
        steered, left_alone = advance(steered, force), advance(left_alone, 0)
        if frame % 10 == 0:
            print(
                f"{frame * TICK:.1f} s: pole {np.degrees(steered[2]):+5.1f}°, push {force:+.2f} N"
            )

tilts = np.degrees([steered[2], min(left_alone[2], np.pi / 2)])
print("the pole leans {:.1f} degrees, where left alone it would lean {:.1f}".format(*abs(tilts)))
