"""Each figure is worked out by hand from the list price, in dollars per million tokens."""

from datetime import datetime

import pytest
from msgspec.structs import replace

from otel_prefixcache.engine.pricing.prices import Price, PriceBook
from otel_prefixcache.engine.pricing.tasks import TaskCost
from otel_prefixcache.model.exchange import Server
from otel_prefixcache.model.reply import Reply, Usage
from otel_prefixcache.model.turn import Turn, Verdict

SONNET = "claude-sonnet-4-5"  # 3 in, 0.30 read, 3.75 and 6 written, 15 out; more above 200,000


@pytest.fixture(scope="module")
def book():
    return PriceBook(now=at("2027-01-01T12:00Z"))


def at(time):
    return datetime.fromisoformat(time).timestamp()


def turn(model, usage, missed=None, **fields):
    verdict = Verdict(session_id="s", turn=2, outcome="miss", pattern="healthy", missed=missed)
    reply = Reply(usage=usage)
    return Turn(server=Server("any"), model=model, reply=reply, verdict=verdict, **fields)


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        (SONNET, Usage(100_000), 0.30),
        (SONNET, Usage(0, output=1000), 0.015),
        (SONNET, Usage(100_000, 100_000), 0.03),
        (SONNET, Usage(100_000, 0, 100_000), 0.375),
        (SONNET, Usage(100_000, 0, 100_000, 0, 100_000), 0.60),
        # 10,000 plain, 50,000 read, 30,000 for 5 minutes, 10,000 for an hour, 2,000 out.
        (SONNET, Usage(100_000, 50_000, 40_000, 2000, 10_000), 0.03 + 0.015 + 0.1125 + 0.06 + 0.03),
        (SONNET, Usage(200_000, 100_000), 0.30 + 0.03),
        (SONNET, Usage(300_000, 100_000, 100_000, 1000), 0.60 + 0.06 + 0.75 + 0.0225),
        ("claude-sonnet-5-5", Usage(100_000, 100_000), 0.01),  # a twentieth of 2
        ("gpt-4o", Usage(10_000, 8000, None, 100), 0.005 + 0.01 + 0.001),  # 2.50, 1.25, 10
        ("gpt-5.6", Usage(100_000, 60_000, 30_000, 1000), 0.05 + 0.03 + 0.1875 + 0.03),
        ("gpt-5.6", Usage(100_000, 0, 100_000, 0, 100_000), 1.25),  # 12 hours: 2.5 times 5
        ("gpt-5.6", Usage(300_000, 200_000), 1.0 + 0.2),  # above 272,000: 10 and 1
        ("gemini-3-pro-preview", Usage(100_000, 50_000), 0.10 + 0.01),
        # Servers that report more read than sent, or one token as both read and written.
        (SONNET, Usage(1000, 1200), 0.0003),
        (SONNET, Usage(1000, 1000, 1000), 0.0003),
    ],
)
def test_cost(book, model, usage, dollars):
    assert book.price(turn(model, usage)).usd == pytest.approx(dollars)


@pytest.mark.parametrize(
    "model",
    [
        "anthropic/claude-sonnet-4.5",
        "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "claude-sonnet-4-5@20250929",
        "Claude-Sonnet-4-5-20250929",
    ],
)
def test_prices_follow_the_model_whatever_the_host(book, model):
    assert book.price(turn(model, Usage(100_000))).usd == pytest.approx(0.30)


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        ("global.anthropic.claude-sonnet-4-6", 3.0),
        ("us.anthropic.claude-sonnet-4-6", 3.3),
        ("in.anthropic.claude-sonnet-4-6", 3.3),
        ("anthropic.claude-sonnet-4-6", 3.3),
        ("bedrock/eu.anthropic.claude-sonnet-4-6", 3.3),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-6", 3.3),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", 3.0),  # older than the premium
        ("apac.amazon.nova-pro-v1:0", 0.8),
        ("global.amazon.nova-2-lite-v1:0", 0.3),
        ("jp.amazon.nova-2-lite-v1:0", 0.33),
        ("us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", None),
        ("us.anthropic.claude-unheard-of", None),
        ("application-inference-profile", None),
        ("gemini-2.5-flash-image", None),
    ],
)
def test_a_clouds_price_follows_the_profile(book, model, dollars):
    cost = book.price(turn(model, Usage(10**6)))
    assert (cost and cost.usd) == pytest.approx(dollars)


def test_the_makers_name_in_a_reply_does_not_hide_a_regions_premium(book):
    reply = Reply(model="claude-sonnet-4-6", usage=Usage(10**6, 0, 10**6, 0, 10**6))
    call = Turn(server=Server("aws.bedrock"), model="eu.anthropic.claude-sonnet-4-6", reply=reply)
    assert book.price(call).usd == pytest.approx(6.6)


def test_geminis_long_prompts_and_tiers(book):
    assert book.price(turn("gemini-3-pro-preview", Usage(300_000, 100_000))).usd == pytest.approx(
        0.8 + 0.04
    )
    standard, flex = (
        book.price(turn("gemini-4-argon", Usage(10**6, tier=tier))).usd for tier in (None, "flex")
    )
    assert flex == pytest.approx(standard / 2)


@pytest.mark.parametrize(("error", "dollars"), [(None, None), ("429", 0.3)])
def test_a_task_has_no_cost_if_an_answered_call_had_no_usage(book, error, dollars):
    task, counted = TaskCost(), turn(SONNET, Usage(100_000))
    task.add(turn(SONNET, None, error=error))
    task.add(replace(counted, cost=book.price(counted)))
    assert task.usd == pytest.approx(dollars)


def test_a_batch_costs_half_of_everything(book):
    usage = Usage(100_000, 50_000, 40_000, 2000, 10_000)
    assert book.price(turn(SONNET, usage, batch=True)).usd == pytest.approx(0.2475 / 2)
    assert book.price(turn("gpt-5.6", Usage(100_000, 100_000), batch=True)).usd == pytest.approx(
        0.025
    )


def test_a_service_tier_has_its_own_prices(book):
    assert book.price(turn("gpt-5.6", Usage(100_000, tier="flex"))).usd == pytest.approx(0.25)


def test_an_advisor_is_billed_at_its_own_prices(book):
    usage = Usage(100_000, advisors=(("claude-sonnet-5-5", Usage(100_000)),))
    assert book.price(turn(SONNET, usage)).usd == pytest.approx(0.30 + 0.20)


@pytest.mark.parametrize(
    ("model", "usage", "wasted"),
    [
        (SONNET, Usage(110_000, 0, 110_000), 0.375 - 0.03),
        (SONNET, Usage(110_000, 0, 110_000, 0, 110_000), 0.60 - 0.03),
        (SONNET, Usage(110_000, 0, 0), 0.30 - 0.03),
        (SONNET, Usage(110_000, 0, 40_000), 0.15 + 0.18 - 0.03),
        ("gpt-4o", Usage(110_000, 0), 0.25 - 0.125),
    ],
)
def test_the_waste_of_100_000_missed_tokens(book, model, usage, wasted):
    assert book.price(turn(model, usage, missed=100_000)).wasted_usd == pytest.approx(wasted)


def test_an_unknown_model_has_no_cost(book):
    assert book.price(turn("house-model", Usage(1000))) is None


def test_a_users_prices_come_first():
    book = PriceBook({"house-*": Price(1, 2, cache_read=0.5), SONNET: Price(10, 20)})
    assert book.price(turn("house-model", Usage(10**6, 500_000, 0, 10**6))).usd == pytest.approx(
        2.75
    )
    assert book.price(turn(SONNET, Usage(100_000, 50_000))).usd == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        ("openai/gpt-4o:nitro", 2.5),
        ("ft:gpt-4o-mini-2024-07-18:acme::7p4lURel", 0.3),
        ("codex-mini-latest", 1.5),
        ("deepseek/deepseek-chat:free", None),
        ("deepseek-r1:8b", None),
        ("deepseek-r1:latest", None),
        ("deepseek-ai/DeepSeek-R1-Distill-Llama-8B", None),
    ],
)
def test_a_variants_name_has_its_own_price_or_none(book, model, dollars):
    cost = book.price(turn(model, Usage(10**6)))
    assert (cost and cost.usd) == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("model", "tier"), [("gpt-4o", "ultrafast"), ("gpt-5.6", "scale"), (SONNET, "fast")]
)
def test_a_service_tier_that_the_table_lacks_has_no_price(book, model, tier):
    assert book.price(turn(model, Usage(1000)))
    assert book.price(turn(model, Usage(1000, tier=tier))) is None


@pytest.mark.parametrize("tier", ["standard", "on_demand"])
def test_other_names_for_the_standard_tier(book, tier):
    assert book.price(turn("gpt-4o", Usage(10**6, tier=tier))).usd == pytest.approx(2.5)


def test_a_call_with_an_unpriced_advisor_has_no_price(book):
    assert book.price(turn(SONNET, Usage(1000, advisors=(("house-model", Usage(9)),)))) is None


def test_a_call_is_priced_as_of_its_own_time(book):
    def usd(model, time):
        return book.price(turn(model, Usage(10**6), started=at(time))).usd

    assert (usd("o3", "2025-05-01T12:00Z"), usd("o3", "2025-07-01T12:00Z")) == (10, 2)
    by_day, by_night = (usd("deepseek-chat", f"2025-05-01T{hour}Z") for hour in ("16:29", "16:31"))
    assert by_night == pytest.approx(by_day / 2)


@pytest.mark.parametrize("started", [None, float("nan"), -1, 1e30])
def test_a_call_with_no_usable_time_is_priced_as_of_now(started):
    undated = turn("o3", Usage(10**6), started=started)
    assert PriceBook(now=at("2025-05-01T12:00Z")).price(undated).usd == 10
    assert PriceBook().price(undated).usd == 2


def test_a_sum_of_short_calls_is_not_priced_as_one_long_one(book):
    assert book.price(turn(SONNET, Usage(10**6), calls=10)).usd == pytest.approx(3)
