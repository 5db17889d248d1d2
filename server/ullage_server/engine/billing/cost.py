"""The bill: every call that a source shows, priced and summed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ullage_protocol.bill import CacheMiss, Cost, ModelSpend, Spend, SubAgentSpend
from ullage_server.engine.billing.misses import Miss
from ullage_server.engine.billing.prices import USUAL_RATIOS, PriceList, Rates, rounded, total
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.shares import percent
from ullage_server.engine.messages.conversation import Answered, Entry, SubAgent
from ullage_server.engine.messages.usage import LikeCalls, Usage

_TASK_CHARACTERS = 100
_LEAST_UNLOGGED_OUTPUT = 2000  # tokens
_LOGGED_NOTE = "The price list lacks {}, so its calls share the total that the agent logged."
_LUMP_NOTE = (
    "Part of this bill is known only as a sum. It is priced at the current model's base rates, "
    "and the number of calls leaves it out."
)


class RunningBill(NamedTuple):
    """A source's own total. Its history may show only some of the calls in it."""

    total: Usage
    calls: Sequence[LikeCalls] | None = None  # in place of those in the history


class _Charge(NamedTuple):
    model: str | None
    usage: Usage
    dollars: float | None
    calls: int
    largest_prompt: int


def build_cost(
    reading: Reading,
    misses: Sequence[Miss],
    sub_agents: Mapping[str, SubAgent],
    running_bill: RunningBill | None,
    prices: PriceList,
) -> Cost:
    conversation, notes = reading.conversation, []
    own_calls = [*conversation.calls(), *conversation.other_calls]
    all_calls = [*own_calls, *(call for agent in sub_agents.values() for call in agent.calls)]
    logged_rates = _rates_from_totals(conversation.logged_totals, all_calls)

    def charge(call: Answered) -> _Charge:
        model = call.model or reading.model
        rates = prices(model or "", call.usage.prompt, call.at) or logged_rates.get(model)
        dollars = call.dollars or (rates.of_call(call.usage) if rates else None)
        return _Charge(model, call.usage, dollars, 1 if call.usage.prompt else 0, call.usage.prompt)

    def charge_together(like: LikeCalls) -> _Charge:
        model = like.model or reading.model
        rates = prices(model or "", like.largest_prompt, None)
        return _Charge(model, like.usage, rates.of_call(like.usage) if rates else None, like.count, like.largest_prompt)

    if running_bill and running_bill.calls is not None:
        charges = list(map(charge_together, running_bill.calls))
    else:
        charges = list(map(charge, own_calls))
    if running_bill:
        charges = _made_up_to(running_bill.total, charges, reading.model, prices)
        notes += [_LUMP_NOTE] if any(each.usage.prompt and not each.calls for each in charges) else []
    notes += [*_about_unlogged_output(reading, prices), *_about_missing_tiers(reading, charges, prices)]
    notes += [_LOGGED_NOTE.format(model) for model in logged_rates if not prices(model or "", 0, None)]
    by_sub_agent = []
    for name, agent in sub_agents.items():
        if own := list(map(charge, agent.calls)):
            task = " ".join(agent.task[: 10 * _TASK_CHARACTERS].split())[:_TASK_CHARACTERS]
            by_sub_agent.append(SubAgentSpend(**dict(_sum(own)), id=name, task=task))
            charges += own
    of_model: dict[str | None, list[_Charge]] = defaultdict(list)
    for each in charges:
        of_model[each.model].append(each)
    by_model = [ModelSpend(**dict(_sum(own)), model=model) for model, own in of_model.items()]
    whole = _sum(charges)
    reports_cache = whole.input_tokens and any(each.usage.cache_read is not None for each in charges)
    return Cost(
        **dict(whole),
        known_dollars=rounded(sum(each.dollars or 0 for each in charges)),
        cache_hit_percent=percent(whole.cache_read_tokens, whole.input_tokens) if reports_cache else None,
        misses=sorted(
            (_priced(miss, prices) for miss in misses), key=lambda miss: (-(miss.dollars or 0), -miss.tokens)
        ),
        by_model=sorted(by_model, key=_costliest_first),
        by_sub_agent=sorted(by_sub_agent, key=_costliest_first),
        notes=notes,
    )


def _rates_from_totals(totals: Sequence[Answered], calls: Sequence[Answered]) -> dict[str | None, Rates]:
    """Rates that share each model's logged total among its calls. A total that is out of date gives none."""
    ratios, found = USUAL_RATIOS._replace(write_1h=USUAL_RATIOS.write), {}
    for model in dict.fromkeys(each.model for each in totals):
        logged = [each for each in totals if each.model == model]
        shown = sum(call.usage.prompt for call in calls if call.model == model)
        dollars = total(each.dollars for each in logged)
        if dollars and 0 < shown <= sum(each.usage.prompt for each in logged):
            of_plain_token = dollars / sum(ratios.of_call(each.usage) for each in logged)
            found[model] = Rates(*(ratio * of_plain_token for ratio in ratios))
    return found


def _sum(charges: Sequence[_Charge]) -> Spend:
    return Spend(
        dollars=total(each.dollars for each in charges),
        calls=sum(each.calls for each in charges),
        input_tokens=sum(each.usage.prompt for each in charges),
        cache_read_tokens=sum(min(each.usage.cache_read or 0, each.usage.prompt) for each in charges),
        cache_write_tokens=sum(each.usage.cache_write or 0 for each in charges),
        output_tokens=sum(each.usage.output for each in charges),
    )


def _made_up_to(bill: Usage, charges: list[_Charge], model: str | None, prices: PriceList) -> list[_Charge]:
    """`charges`, and one more for what the bill holds beyond them."""
    known = _sum(charges)
    prompt, output = bill.prompt - known.input_tokens, bill.output - known.output_tokens
    read, written = (bill.cache_read or 0) - known.cache_read_tokens, (bill.cache_write or 0) - known.cache_write_tokens
    if min(prompt, output, read, written) < 0:
        return _made_up_to(bill, [], model, prices)
    if not prompt and not output:
        return charges
    rest, rates = (
        Usage(prompt, output, None if bill.cache_read is None else read, written),
        prices(model or "", 0, None),
    )
    return [*charges, _Charge(model, rest, rates.of_call(rest) if rates else None, calls=0, largest_prompt=0)]


def _about_unlogged_output(reading: Reading, prices: PriceList) -> Iterator[str]:
    """Some agents log a reply's usage as its stream starts, when the output is a token or two."""
    conversation, counts = reading.conversation, reading.running_count.part_counts
    if conversation.kind in ("request", "session") or not conversation.calls():
        return
    replies = {each for each in conversation.history if isinstance(each, Entry) and each.view.role == "assistant"}
    written = sum(sum(counts.part_tokens(entry)) for entry in replies if entry.view.sent)
    missing = written - sum(call.usage.output for call in conversation.calls())
    if missing > max(_LEAST_UNLOGGED_OUTPUT, written / 4):
        rates = prices(reading.model or "", 0, None)
        worth = f", or ${missing * rates.output:,.2f}" if rates else ""
        yield f"The log understates the output by about {round(missing, -2):,} tokens{worth}. The total omits that."


def _about_missing_tiers(reading: Reading, charges: Sequence[_Charge], prices: PriceList) -> Iterator[str]:
    for model in dict.fromkeys(each.model for each in charges if each.model):
        largest = max(each.largest_prompt for each in charges if each.model == model)
        window, rates = reading.catalogue(model), prices(model, largest, None)
        if window and largest > window and rates and rates == prices(model, 0, None):
            yield f"The price list has no tier for {model} above {window:,} tokens. Larger calls may have cost more."


def _priced(miss: Miss, prices: PriceList) -> CacheMiss:
    rates = prices(miss.call.model or "", miss.call.tokens, miss.call.at)
    return CacheMiss(
        call=miss.number,
        cause=miss.cause,
        tokens=miss.tokens,
        dollars=rounded(miss.extra(rates)) if rates else None,
        idle_seconds=None if miss.idle_seconds is None else round(miss.idle_seconds),
    )


def _costliest_first(spend: Spend) -> tuple[float, int]:
    return -(spend.dollars or 0), -spend.input_tokens
