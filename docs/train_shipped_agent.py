"""Train an agent that ships in the package: python docs/train_shipped_agent.py GAME [RUN_FOLDER]"""

import sys

import stampede
from stampede.storage.policy_files import save_policy
from stampede.storage.sources import AGENTS

STEPS = {"pong": "1M", "breakout": "3M", "enduro": "2M", "ms_pacman": "2M"}
NARROW = {"network.convolutions": [[16, 4, 4], [32, 4, 2]]}


def main(game: str, folder: str | None = None) -> None:
    # One process, so that the same seed gives the same weights on the same machine.
    run = stampede.train(game, runtime="local", seed=0, steps=STEPS[game], settings=NARROW, out=folder)
    print(run)
    policy = stampede.load_policy(run)
    agent = AGENTS / f"{game}.safetensors"
    halved = policy.network.half()  # which, with the narrow network, keeps it under 1 MB
    save_policy(agent, policy.card, halved.state_arrays())
    print(stampede.evaluate(agent, games=10, workers=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
