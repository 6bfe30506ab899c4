"""Train the Pong agent that ships in the package: python docs/train_shipped_agent.py [RUN_FOLDER]"""

import sys
from pathlib import Path

import stampede
from stampede.storage.policy import save_policy

AGENT = Path(stampede.__file__).parent / "agents" / "pong.safetensors"
NARROW = {"network.convolutions": [[16, 4, 4], [32, 4, 2]]}


def main() -> None:
    folder = sys.argv[1] if len(sys.argv) > 1 else None
    # One process, so that the same seed gives the same weights on the same machine.
    run = stampede.train("pong", runtime="local", seed=0, steps="1M", settings=NARROW, out=folder)
    print(run)
    policy = stampede.load_policy(run)
    save_policy(AGENT, policy.card, policy.network.half())  # which, with the narrow network, keeps it under 1 MB
    print(stampede.evaluate(AGENT, games=10, workers=1))


if __name__ == "__main__":
    main()
