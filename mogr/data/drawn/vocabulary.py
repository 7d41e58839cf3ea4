"""The values that pictures show. Facts use the same ones, so an option never reveals its item's modality."""

RGB = tuple[int, int, int]

PALETTE: dict[str, RGB] = {
    "red": (220, 25, 25),
    "orange": (255, 140, 0),
    "yellow": (250, 220, 0),
    "green": (20, 155, 50),
    "blue": (25, 85, 225),
    "purple": (135, 40, 180),
    "brown": (120, 72, 30),
    "black": (0, 0, 0),
}
COLOURS = tuple(PALETTE)
SHAPES = ("circle", "square", "triangle", "star", "cross", "heart")
DIRECTIONS = ("up", "right", "down", "left")
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
NUMBERS = tuple(str(number) for number in range(13, 100))
PRICES = tuple(f"${cents / 100:.2f}" for cents in range(100, 1000, 5))


def _words(line: str) -> tuple[str, ...]:
    return tuple(line.split())


# Five letters at most, so that each fits under a narrow bar.
PLACES = _words(
    "BANK BEACH CAFE CAMP DOCK FARM FERRY GYM HALL HOTEL LAKE MALL MILL PARK PIER POOL PORT RIVER SHOP TOWER ZOO"
)
GOODS = _words(
    "apples bread butter carrots cheese coffee eggs flour honey jam juice lemons milk onions pasta rice salt soap "
    "soup sugar tea yoghurt"
)
TOPICS = _words("BUDGET COSTS ENERGY GUESTS INCOME ORDERS PROFIT RAIN SALES STAFF TRAFFIC VOTES")
CITIES = _words("Athens Berlin Cairo Dublin Lima Lisbon London Madrid Nairobi Oslo Paris Rome Seoul Sydney Tokyo")
JOBS = _words("baker carpenter dentist farmer judge librarian nurse pilot plumber tailor teacher vet")
NAMES = _words(
    "Aiko Amara Boris Carmen Chen Dalia Diego Elena Farid Greta Hana Idris Ingrid Jonas Kofi Leila Marco Mei Nadia "
    "Omar Priya Rafael Sanjay Tariq Uma Viktor Wanda Yusuf Zara"
)
