"""Look at each row of metrics as it is logged, and stop on a rule of your own."""

from typing import Any

import stampede


def until_it_balances(row: dict[str, Any]) -> bool:
    print(f"{row['steps']:>7,} steps  score {row['score'] or 0:6.1f}  entropy {row['entropy']:.2f}")
    return (row["score"] or 0) > 60 and row["entropy"] < 0.68


if __name__ == "__main__":
    settings = {"log.every": 2048, "actors": 4}
    options = {"preset": "async-ppo", "runtime": "local", "steps": "200k", "progress": False}
    print(stampede.train("CartPole-v1", settings=settings, callback=until_it_balances, **options))
