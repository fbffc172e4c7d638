"""The aggregators that share a fleet, asked together. Whatever one of them misses is noted."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from threading import Thread
from typing import Any, TypeVar

from wellhead.cloud.client.http import ApiError, Client
from wellhead.cloud.client.naming import Named
from wellhead.cloud.model.errors import ConflictError, RefusedError, UnavailableError
from wellhead.cloud.model.shards import ALL, show_shards
from wellhead.protocol.topics import shard

_GREETING_S = 15  # so long can an aggregator that hangs hold the others up

Item = TypeVar("Item")
Reply = TypeVar("Reply")


@dataclass(eq=False)
class Member:
    named: Named
    client: Client
    id: str
    shards: frozenset[int]
    _store: str | None

    @classmethod
    def greet(cls, named: Named, patience_s: float = _GREETING_S) -> "Member":
        client = Client.find(named)
        try:
            found = client.get_soon("shards", seconds=patience_s)
        except RefusedError:
            client.close()
            raise
        store = found["store_id"] if found["store"] else found["id"]
        return cls(named, client, found["id"], frozenset(found["shards"]), store)

    @property
    def store(self) -> str:
        """The same for those that read the same rows."""
        if self._store is None:  # it has yet to reach its database, which a read makes it try
            self.client.get("gaps", until=0)
            self._store = str(self.client.get("shards")["store_id"])
        return self._store

    def __str__(self) -> str:
        return f"{self.named.label} (shards {show_shards(self.shards)})"

    def heading(self) -> dict[str, Any]:
        return {"aggregator": self.named.label, "shards": show_shards(self.shards)}


class Group:
    """`members` answered at the start. `missed` has the first failure of each that had one."""

    def __init__(self, named: Sequence[Named]) -> None:
        self.named = named
        self.is_several = len(named) > 1
        self.missed: dict[Named, RefusedError] = {}
        greet = Member.greet if self.is_several else partial(Member.greet, patience_s=90)
        greeted = in_parallel(greet, named)
        self.members = list(self._sift(dict(zip(named, greeted, strict=True))).values())
        first: dict[str, Member] = {}
        for member in self.members:
            if (twin := first.setdefault(member.id, member)) is not member:
                self.close()
                raise RefusedError(
                    f"{twin.named.label} and {member.named.label} are the same aggregator, "
                    "or share a devices.key; name each once"
                )

    def close(self) -> None:
        for member in self.members:
            member.client.close()

    def warnings(self) -> list[str]:
        owners = Counter(number for member in self.members for number in member.shards)
        found = []
        if uncovered := ALL - owners.keys():
            which = "answers" if self.missed else "is named"
            found.append(
                f"no aggregator that {which} owns shards {show_shards(uncovered)}, "
                "so their devices may be left out"
            )
        if twice := {number for number, count in owners.items() if count > 1}:
            rivals = " and ".join(str(each) for each in self.members if each.shards & twice)
            found.append(f"shards {show_shards(twice)} have more than one owner: {rivals}")
        return found

    def owners(self, device: str) -> list[Member]:
        number = shard(device.encode(errors="replace").decode())
        return [member for member in self.members if number in member.shards]

    def owner(self, device: str) -> Member:
        """A lone aggregator answers for itself."""
        owners = self.owners(device) if self.is_several else self.members
        if len(owners) == 1:
            return owners[0]
        where = f"`{device}` is in shard {shard(device.encode(errors='replace').decode())}"
        if owners:
            raise ConflictError(f"{where}, which {' and '.join(map(str, owners))} both own")
        if self.missed:
            raise UnavailableError(f"{where}, whose owner does not answer\n{self._causes()}")
        raise RefusedError(f"{where}, which none of these aggregators owns")

    def narrow_to_owner(self, device: str) -> None:
        owner = self.owner(device)
        for member in self.members:
            if member is not owner:
                member.client.close()
        self.members, self.missed = [owner], {}

    def readers(self) -> list[Member]:
        """One for each store, so that no row is read twice."""
        first: dict[str, Member] = {}
        for member, store in self.ask(lambda member: member.store).items():
            first.setdefault(store, member)
        return list(first.values())

    def ask(
        self, action: Callable[[Member], Reply], members: Iterable[Member] | None = None
    ) -> dict[Member, Reply]:
        """The replies of those that gave one. If none did, this raises."""
        asked = list(self.members if members is None else members)
        replies = zip((each.named for each in asked), in_parallel(action, asked), strict=True)
        given = self._sift(dict(replies))
        return {member: given[member.named] for member in asked if member.named in given}

    def attempt(
        self, action: Callable[[Member], Reply], members: Iterable[Member]
    ) -> dict[Member, Reply]:
        """The same, for when others have done their part already: it does not raise."""
        try:
            return self.ask(action, members)
        except RefusedError:
            return {}

    def get(self, *path: str, **params: Any) -> dict[Member, Any]:
        return self.ask(lambda member: member.client.get(*path, **params))

    def listed(self, *path: str, **params: Any) -> list[dict[str, Any]]:
        """Their lists end to end. With several, each item says whose it is."""
        return [
            (member.heading() if self.is_several else {}) | each
            for member, items in self.get(*path, **params).items()
            for each in items
        ]

    def find(self, *path: str, **params: Any) -> dict[Member, Any]:
        """As `get`, but with None from those that have no such thing."""
        return self.ask(lambda member: or_none(lambda: member.client.get(*path, **params)))

    def need_all(self) -> None:
        if self.missed:
            raise UnavailableError(f"this needs every aggregator\n{self._causes()}")

    def describe(self, named: Named) -> str:
        return next((str(each) for each in self.members if each.named is named), named.label)

    def _causes(self) -> str:
        return "\n".join(f"{self.describe(each)}: {error}" for each, error in self.missed.items())

    def _sift(self, replies: dict[Named, "Reply | RefusedError"]) -> dict[Named, Reply]:
        errors = {each: e for each, e in replies.items() if isinstance(e, RefusedError)}
        self.missed = errors | self.missed
        if errors and len(errors) == len(replies):
            if len(set(map(str, errors.values()))) == 1:
                raise next(iter(errors.values()))
            raise RefusedError("\n".join(f"{each.label}: {e}" for each, e in errors.items()))
        return {each: r for each, r in replies.items() if not isinstance(r, RefusedError)}


def or_none(request: Callable[[], Reply]) -> Reply | None:
    try:
        return request()
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def in_parallel(
    action: Callable[[Item], Reply], items: Sequence[Item]
) -> list["Reply | RefusedError"]:
    def run(item: Item, reply: Future["Reply | RefusedError"]) -> None:
        try:
            reply.set_result(action(item))
        except RefusedError as error:
            reply.set_result(error)
        except BaseException as error:
            reply.set_exception(error)

    replies: list[Future[Reply | RefusedError]] = [Future() for _ in items]
    for item, reply in zip(items, replies, strict=True):
        if len(items) == 1:
            run(item, reply)
        else:  # not a pool, whose threads would keep the process after Ctrl-C
            Thread(target=run, args=(item, reply), daemon=True).start()
    return [reply.result() for reply in replies]
