"""Round edges for histograms."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

from curation.query.language.tree import Value
from curation.query.language.values import EPOCH, MICROSECOND

_DAY = 86_400
_STEPS_OF_TIME = (1, 5, 15, 60, 300, 900, 3_600, 21_600)
_EARLIEST, _LATEST = ((end.replace(tzinfo=UTC) - EPOCH) // MICROSECOND for end in (datetime.min, datetime.max))
_FLOAT_DIGITS = 14
_SMALLEST_STEP = Fraction(1, 10**300)


def number_edges(low: Fraction, high: Fraction, bins: int) -> list[Value]:
    # A fractional edge has to survive as a float, and whole ones are exact at any size.
    finest = min(max(max(abs(low), abs(high)) / 10**_FLOAT_DIGITS, _SMALLEST_STEP), Fraction(1))
    step = _round_step(max((high - low or abs(high) or 1) / Fraction(bins), finest))
    return [int(edge) if edge.denominator == 1 else float(edge) for edge in _multiples(step, low, high)]


def date_edges(low: Fraction, high: Fraction, bins: int) -> list[Value]:
    """From seconds since 1970."""
    rough = (high - low or _DAY) / Fraction(bins)
    if rough < 1:
        step = _round_step(max(rough, Fraction(1, 10**6)))
    else:
        step = Fraction(next((size for size in _STEPS_OF_TIME if size >= rough), math.ceil(rough / _DAY) * _DAY))
    instants = (min(max(int(edge * 10**6), _EARLIEST), _LATEST) for edge in _multiples(step, low, high))
    return [(EPOCH + instant * MICROSECOND).isoformat().replace("+00:00", "Z") for instant in instants]


def calendar_edges(low: Fraction, high: Fraction, bins: int) -> list[Value]:
    """Like `date_edges`, but a long span is cut at Mondays, or at the starts of months or years, in UTC."""
    days = (high - low) / _DAY / bins
    if days <= 1:
        return date_edges(low, high, bins)
    first, last = (EPOCH + min(max(math.floor(end * 10**6), _EARLIEST), _LATEST) * MICROSECOND for end in (low, high))
    if days <= 7:
        ordinals = _multiples(Fraction(7), Fraction(first.toordinal() - 1), Fraction(last.toordinal() - 1))
        return [date.fromordinal(min(int(day) + 1, date.max.toordinal())).isoformat() for day in ordinals]
    step = next((Fraction(size) for size in (1, 3, 12) if size * 31 >= days), 12 * _round_step(days / 366))
    months = _multiples(step, *(Fraction(end.year * 12 + end.month - 1) for end in (first, last)))
    return [_start_of_month(int(month)).isoformat() for month in months]


def _start_of_month(number: int) -> date:
    year, month = divmod(max(number, 12), 12)
    return date(year, month + 1, 1) if year <= date.max.year else date.max


def _round_step(rough: Fraction) -> Fraction:
    power = Fraction(10) ** (Decimal(rough.numerator) / rough.denominator).adjusted()
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)


def _multiples(step: Fraction, low: Fraction, high: Fraction) -> list[Fraction]:
    """A bin holds its start and not its end, so the last edge lies past `high`."""
    return [step * number for number in range(low // step, high // step + 2)]
