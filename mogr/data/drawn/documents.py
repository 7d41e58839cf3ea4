"""Documents: a ticket in large type, and receipts down to small print."""

from itertools import permutations
from random import Random

from mogr.data.drawn.drawing import CENTRE, RULE, Box, Mark, Text, legible_on
from mogr.data.drawn.question import Scene, ask, ask_any
from mogr.data.drawn.vocabulary import CITIES, COLOURS, DAYS, GOODS, PALETTE, PRICES

EXTREMES = {"most": max, "least": min}
TICKET_LINES = (
    ("ticket-city", ("Which city is the ticket for?", "What is the destination?", "Where is the trip to?"), CITIES),
    ("ticket-day", ("Which day is on the ticket?", "When is the ticket valid?", "This ticket is for what day?"), DAYS),
    ("ticket-price", ("How much does the ticket cost?", "What is the fare?", "What price is on the ticket?"), PRICES),
)


def ticket(rng: Random) -> Scene:
    """Return an easy document: a ticket with a city, a day and a price in large type."""
    questions = [ask_any(rng, *line) for line in TICKET_LINES]
    band, top, size = PALETTE[rng.choice(COLOURS)], rng.randint(20, 60), rng.randint(62, 76)
    marks: list[Mark] = [
        Box(20, top, 492, top + 430, (228, 228, 228)),
        Box(20, top, 492, top + 90, band),
        Text("TICKET TO", CENTRE, top + 45, 48, legible_on(band)),
        *(Text(question.answer, CENTRE, top + 155 + 105 * row, size) for row, question in enumerate(questions)),
    ]
    return Scene(marks, questions)


def receipt(rng: Random, lines: int, size: int) -> Scene:
    """Return a receipt with `lines` purchases, in type that is `size` pixels high."""
    start = rng.randrange(len(PRICES) - 3 * lines)
    goods, prices = rng.sample(GOODS, lines), rng.sample(PRICES[start : start + 3 * lines], lines)
    # The wrong order numbers hold the same digits, so each has to be read in full.
    orders = ["".join(digits) for digits in permutations(rng.sample("123456789", 4))]
    order, half, pitch = rng.choice(orders), rng.randint(160, 210), 370 // lines
    marks: list[Mark] = [
        Text("RECEIPT", CENTRE, 38, 36),
        Text(f"Order {order}", CENTRE, 82, size),
        Box(CENTRE - half, 110, CENTRE + half, 111, RULE),
    ]
    for row, (good, price) in enumerate(zip(goods, prices, strict=True)):
        y = 120 + pitch * row + pitch // 2
        marks += [Text(good, CENTRE - half, y, size, anchor="lm"), Text(price, CENTRE + half, y, size, anchor="rm")]

    priced, bought = rng.sample(range(lines), 2)
    extreme = rng.choice(list(EXTREMES))
    outlier = goods[EXTREMES[extreme](range(lines), key=lambda row: PRICES.index(prices[row]))]
    of_price = (
        f"How much did the {goods[priced]} cost?",
        f"What was charged for the {goods[priced]}?",
        f"What is the price of the {goods[priced]}?",
    )
    of_good = (f"Which item cost {prices[bought]}?", f"What was bought for {prices[bought]}?")
    of_outlier = (f"Which item cost the {extreme}?", f"What was the {extreme} expensive purchase?")
    of_order = ("What is the order number?", "Which number identifies this order?", "Which order is this receipt for?")
    questions = [
        ask(rng, "price-of-good", of_price, prices[priced], prices),
        ask(rng, "good-at-price", of_good, goods[bought], goods),
        ask(rng, "extreme-price", of_outlier, outlier, goods),
        ask(rng, "order-number", of_order, order, orders),
    ]
    return Scene(marks, questions)
