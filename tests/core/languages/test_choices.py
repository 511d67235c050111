"""What is kept of a tuner's answers, which are scripted here."""

from tunefork import Config, Space, kit


class Answering(kit.Tuner):
    def __init__(self, *answers):
        super().__init__({})
        self.answers, self.asked = list(answers), []

    def describe(self, args, kwargs, grid=None):
        return kit.Call(fn=len, args=args, kwargs=kwargs, key={}, space=Space(tile=[1]))

    def pick(self, call):
        self.asked.append(call)
        return self.answers.pop(0)

    def end_search(self, answer):
        self.asked[-1].on_winner(self.asked[-1], answer)()


def choice(tile, **fields):
    return kit.Choice(Config({"tile": tile}), "heuristic", **fields)


def tiles(choices, *sizes):
    return [choices.for_call("key", [size], (size,), {}).config["tile"] for size in sizes]


def test_each_size_is_asked_about_once_where_it_needs_a_check():
    tuner = Answering(choice(1, per_size=True), choice(2, per_size=True))
    assert tiles(kit.Choices(tuner), 10, 20, 10, 20) == [1, 2, 1, 2]
    assert [call.is_repeat for call in tuner.asked] == [False, True]


def test_a_provisional_choice_is_not_kept():
    assert tiles(kit.Choices(Answering(choice(1, provisional=True), choice(2))), 10, 10, 10) == [1, 2, 2]


def test_a_key_whose_search_was_withdrawn_asks_again():
    choices = kit.Choices(tuner := Answering(choice(1, interim=True), choice(2)))
    assert tiles(choices, 10, 10) == [1, 1]
    tuner.end_search(choice(1, provisional=True))
    assert tiles(choices, 10, 10) == [2, 2]


def test_a_size_whose_search_was_withdrawn_asks_again_though_its_key_has_a_winner():
    tuner = Answering(choice(1, per_size=True), choice(2, per_size=True, interim=True), choice(3, per_size=True))
    assert tiles(choices := kit.Choices(tuner), 10, 20) == [1, 2]
    tuner.end_search(choice(2, provisional=True))
    assert tiles(choices, 10, 20) == [1, 3]


def test_a_choice_in_place_of_the_tuners_is_kept():
    given = [choice(7)]
    assert tiles(kit.Choices(Answering(), instead=lambda args, kwargs: given.pop()), 10, 10) == [7, 7]
