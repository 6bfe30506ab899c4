"""`python audited_server.py LEDGER train …` is `stampede train …` with a server that lists each push it applies."""

import sys
from unittest import mock

from stampede import cli
from stampede.runtimes.cluster.server import Push, Shard

LEDGER = sys.argv.pop(1)


class AuditedShard(Shard):
    def _apply(self, pushes: list[Push]) -> None:
        with open(LEDGER, "a") as ledger:
            ledger.writelines(f"{push.host} {push.number}\n" for push in pushes)
        Shard._apply(self, pushes)


with mock.patch("stampede.runtimes.cluster.keeper.Shard", AuditedShard):
    cli.main()
