"""The search, in seeded simulation over random commit graphs and noise. Verdicts come from the real rule."""

import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from watchd.judge.bisection.effects import Effect
from watchd.judge.bisection.history import ancestors, line_between, suspects_of
from watchd.judge.bisection.search import Search
from watchd.judge.latency.rule import ODDS, decide, ratio_band
from watchd.records.bisections import Target
from watchd.records.builds import Cell

SLOWER = Target(Cell("s", {}, "v"), "slower", "", "median", 0.01)
CHANGED = Target(Cell("s", {}, "v"), "changed", "")
MOST_ROUNDS = 40


def graph(*parents):
    """Commit "0" is the root, and each argument lists the parents of the next."""
    listed = [(), *parents]
    return {str(number): tuple(map(str, listed[number])) for number in reversed(range(len(listed)))}


def chain(count):
    return graph(*((number,) for number in range(count)))


def random_graph(draw, count):
    """Branches that fork, merge each other both ways and at times three at once, and all end in the last commit."""
    parents, heads = [], [0]
    while len(parents) < count or len(set(heads)) > 1:
        roll, at = draw.random(), draw.randrange(len(heads))
        others = sorted(set(heads) - {heads[at]})
        if len(parents) < count and roll < 0.15:
            heads.append(draw.choice([heads[at], draw.randrange(len(parents) + 1)]))
            continue
        merging = others and (roll > 0.8 or len(parents) >= count)
        merged = draw.sample(others, min(len(others), draw.choice((1, 1, 1, 2)))) if merging else []
        parents.append((heads[at], *merged))
        heads[at] = len(parents)
        if len(parents) >= count or draw.random() < 0.7:
            heads = [head for head in heads if head not in merged]
    return graph(*parents)


@dataclass
class World:
    history: dict
    steps: dict  # what each guilty commit adds to the log time of all that descend from it
    draw: random.Random
    noise: float = 0.013
    bias: float = 0.0  # of each build
    target: Target = SLOWER
    broken: set = field(default_factory=set)
    sources: dict = field(default_factory=dict)
    own: dict = field(default_factory=dict)  # what a commit adds to itself alone
    built: set = field(default_factory=set)
    rounds: int = 0

    def level(self, commit):
        own = self.own.setdefault(self.build(commit), self.draw.gauss(0, self.bias))
        return own + sum(self.steps.get(one, 0) for one in ancestors(self.history, commit))

    def build(self, commit):
        return self.sources.get(commit, commit)

    def pair(self, base, commit, rounds, threshold):
        self.built |= {self.build(base), self.build(commit)}
        if {base, commit} & self.broken:
            return Effect("broken", "it does not build")
        change = self.level(commit) - self.level(base)
        if self.target.series is None:
            return Effect("bad" if change else "good", exact=abs(change), numeric=True)
        screening, confirming, state = [], [], "open"
        while len(screening + confirming) < (rounds or MOST_ROUNDS) and state not in ("moved", "same"):
            wild = 10 if self.draw.random() < 0.03 else 1
            (confirming if state == "suspect" else screening).append(self.draw.gauss(change, self.noise * wild))
            state = decide(screening, confirming, ratio_band(threshold or 0.01), ODDS).state
            self.rounds += 1
        ratios = (*screening, *confirming)
        bad = state == "moved" and sum(ratios) > 0
        return Effect("bad" if bad else "good" if state in ("moved", "same") else "unsure", ratios=ratios)

    def bisect(self, good="0", bad=None):
        """None if the ends are not seen to differ."""
        bad = bad or next(iter(self.history))
        whole = self.pair(good, bad, None, 0.0)
        self.search = Search(self.history, self.target, self.build, self.pair)
        return self.search.run(good, bad, whole) if whole.state == "bad" else None


def planted(seed, size=0.05, broken=0, **more):
    draw = random.Random(seed)
    history = random_graph(draw, draw.randint(2, 60))
    inner = list(history)[1:-1]
    guilty = draw.choice(list(history)[:-1])
    return World(history, {guilty: size}, draw, broken=set(draw.sample(inner, min(broken, len(inner)))), **more), guilty


def test_a_line_holds_each_commit_between_its_ends_once():
    for seed in range(200):
        draw = random.Random(seed)
        history = random_graph(draw, 30)
        good, bad = draw.sample(list(history), 2)
        line = line_between(history, good, bad)
        assert sorted(suspects_of(line)) == sorted(set(ancestors(history, bad)) - set(ancestors(history, good)))
        assert all(line[i].commit in history[line[i + 1].commit] for i in range(len(line) - 1))
        assert line[-1].commit == bad and line[0].commit in ancestors(history, good)


@pytest.mark.parametrize("guilty", range(1, 65, 3))
def test_a_changed_bit_among_64_takes_six_builds(guilty):
    world = World(chain(64), {str(guilty): 1}, random.Random(0), target=CHANGED)
    assert world.bisect().commit == str(guilty)
    assert len(world.built - {"0", "64"}) == 6


def test_changed_bits_are_found_in_any_graph():
    for seed in range(300):
        world, guilty = planted(seed, target=CHANGED)
        answer = world.bisect()
        assert (answer.outcome, answer.commit, answer.suspects) == ("found", guilty, (guilty,)), seed


def test_every_change_of_bits_is_named_with_its_share():
    for seed in range(200):
        draw = random.Random(seed)
        guilty = sorted(draw.sample(range(1, 65), draw.randint(2, 6)))
        steps = dict(zip(map(str, guilty), draw.sample([3.0**-n for n in range(20)], len(guilty)), strict=True))
        answer = World(chain(64), steps, draw, target=CHANGED).bisect()
        assert (answer.outcome, answer.commit, answer.suspects) == ("spread", max(steps, key=steps.get), tuple(steps))
        assert [part.share for part in answer.parts] == pytest.approx([s / sum(steps.values()) for s in steps.values()])


def test_several_changes_of_bits_are_named_in_any_graph():
    for seed in range(200):
        draw = random.Random(seed)
        history = random_graph(draw, 30)
        plain = [commit for commit, parents in history.items() if len(parents) == 1]
        steps = dict(zip(draw.sample(plain, 3), (1.0, 2.0**-7, 2.0**-20), strict=True))
        answer = World(history, steps, draw, target=CHANGED).bisect()
        assert (answer.commit, set(answer.suspects)) == (next(iter(steps)), set(steps)), seed
        assert len(answer.parts) == 3


def test_a_merge_that_changes_bits_beside_its_branch_is_named_too():
    world = World(graph((0,), (0,), (1, 2), (3,)), {"2": 1.0, "3": 2.0**-7}, random.Random(0), target=CHANGED)
    assert [(part.commit, part.state) for part in world.bisect().parts] == [("2", "commit"), ("3", "merge")]


def test_a_change_of_bits_that_was_undone_is_not_blamed():
    answer = World(chain(32), {"10": 8.0, "20": -8.0, "25": 1.0}, random.Random(0), target=CHANGED).bisect()
    assert (answer.outcome, answer.suspects) == ("found", ("25",))


def test_among_very_many_changes_of_bits_the_largest_is_named_and_the_rest_are_covered():
    steps = {str(number): 2.0**-20 for number in range(1, 201)} | {"170": 1.0}
    world = World(chain(200), steps, random.Random(0), target=CHANGED)
    answer = world.bisect()
    assert (answer.commit, answer.suspects) == ("170", tuple(steps)) and len(world.built) < 100
    assert sum(part.share for part in answer.parts) == pytest.approx(1)


def test_broken_commits_give_a_range_that_holds_the_culprit_and_never_another_name():
    outcomes = Counter()
    for seed in range(400):
        world, guilty = planted(seed, broken=seed % 12, target=CHANGED)
        answer = world.bisect()
        assert answer.commit in (None, guilty) and guilty in answer.suspects, seed
        outcomes[answer.outcome] += 1
    assert set(outcomes) == {"found", "range"} and outcomes["found"] > outcomes["range"]


def test_five_percent_among_64_with_two_broken_commits_nearby():
    named, rounds = Counter(), 0
    for seed in range(200):
        draw = random.Random(seed)
        guilty = draw.randint(5, 59)
        broken = {str(guilty + step) for step in draw.sample((-4, -3, -2, 1, 2, 3, 4), 2)}
        world = World(chain(64), {str(guilty): 0.05}, draw, bias=0.004, broken=broken)
        answer = world.bisect()
        named[answer and answer.commit and int(answer.commit) - guilty] += 1
        rounds += world.rounds
    assert set(named) <= {0, None} and named[0] >= 194
    assert rounds / 200 < 70


@pytest.mark.parametrize(("noise", "bias", "least"), [(0.013, 0.003, 0.95), (0.04, 0.005, 0.7), (0.013, 0.005, 0.9)])
def test_noise_in_any_graph_never_names_a_wrong_commit(noise, bias, least):
    answers = []
    for seed in range(120):
        world, guilty = planted(seed, noise=noise, bias=bias)
        if answer := world.bisect():
            assert answer.commit in (None, guilty), seed
            answers.append(answer)
    assert sum(answer.commit is not None for answer in answers) >= least * len(answers) > 10


def test_builds_that_differ_by_a_fifth_of_the_slowdown_on_their_own_seldom_mislead():
    """The stated limit: no number of rounds tells a build's bias from its commit's doing."""
    named = Counter()
    for seed in range(150):
        world, guilty = planted(seed, noise=0.02, bias=0.01)
        if (answer := world.bisect()) and answer.commit:
            named[answer.commit == guilty] += 1
    assert named[True] > 100 and named[False] < named[True] / 10


def test_more_noise_takes_more_rounds_at_each_commit():
    def quick_rounds(noise):
        world, asked = World(chain(64), {"20": 0.1}, random.Random(1), noise=noise), []
        pair = world.pair
        world.pair = lambda base, commit, rounds, threshold: asked.append(rounds or 0) or pair(base, commit, rounds, 0)
        assert world.bisect().commit == "20"
        return sum(asked)

    assert quick_rounds(0.05) > 2 * quick_rounds(0.005)


@pytest.mark.parametrize(("commit", "own"), [("16", 0.05), ("24", -0.05), ("24", -0.03)])
def test_one_odd_build_on_the_way_is_not_blamed(commit, own):
    for seed in range(20):
        world = World(chain(32), {"21": 0.05}, random.Random(seed), noise=0.005, own={commit: own})
        answer = world.bisect()
        assert answer.commit in (None, "21") and "21" in answer.suspects, seed


def test_two_steps_are_both_told_and_the_first_is_named():
    for seed in range(30):
        draw = random.Random(seed)
        first, second = sorted(draw.sample(range(1, 41), 2))
        sizes = draw.choice([(0.1, 0.1), (0.08, 0.3), (0.3, 0.08)])
        answer = World(chain(40), {str(first): sizes[0], str(second): sizes[1]}, draw, noise=0.008).bisect()
        assert (answer.outcome, answer.commit, answer.suspects) == ("spread", str(first), (str(first), str(second)))


@pytest.mark.parametrize("each", [0.001, 0.004, 0.03])
def test_a_creep_names_no_commit(each):
    for seed in range(15):
        answer = World(chain(32), {str(n): each for n in range(1, 33)}, random.Random(seed), noise=0.005).bisect()
        assert (answer.outcome, answer.commit) == ("spread", None), seed
        assert len(answer.suspects) >= 16


def test_a_branch_from_before_a_speed_up_is_not_blamed_for_lacking_it():
    history = graph((0,), (1,), (2,), (0,), (4,), (5,), (3, 6), (7,))
    for guilty in "25678":
        world = World(history, {"1": -0.3, guilty: 0.1}, random.Random(0), noise=0.005)
        assert world.bisect(good="1").commit == guilty


def test_a_good_commit_on_another_branch():
    history = graph((0,), (1,), (1,), (3,), (4,))
    assert World(history, {"4": 0.1}, random.Random(0)).bisect(good="2").commit == "4"
    answer = World(history, {"2": -0.1}, random.Random(0)).bisect(good="2")
    assert (answer.outcome, answer.commit, answer.suspects) == ("diverged", None, ())


def test_commits_with_equal_sources_are_one_build_and_no_suspects():
    sources = {str(number): str(number // 50 * 50) for number in range(201)}
    world = World(chain(200), {"100": 1}, random.Random(0), target=CHANGED, sources=sources)
    assert (world.bisect().commit, len(world.built)) == ("100", 4)
    broken = {"3", "4", "5"}
    world = World(
        chain(8), {"6": 1}, random.Random(0), target=CHANGED, sources=dict.fromkeys(broken, "3"), broken=broken
    )
    assert world.bisect().suspects == ("3", "6")


def test_a_long_broken_stretch_is_not_built_commit_by_commit():
    broken = {str(number) for number in range(100, 900)}
    world = World(chain(1000), {"500": 1}, random.Random(0), target=CHANGED, broken=broken)
    assert world.bisect().suspects == tuple(map(str, range(100, 901)))
    assert len(world.built) < 30
