from html.parser import HTMLParser

import pytest

import dsv41sim
from dsv41sim.files import DATA
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.spec.prices import api_prices

SMALL_PLAN = {"gpu": "b200", "engine": "vllm", "max_gpus": 4, "concurrency": 8}
SMALL_REPLAY = {"tp": 4, "concurrency": 8, "requests": 50}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "srcset", "href")]

    def handle_data(self, data):
        if data.strip():
            self.texts.setdefault(self.tags[-1], []).append(data)


def test_a_plan_gives_the_recommendation_first_then_bills_machines_and_dated_prices():
    plan = dsv41sim.plan(**SMALL_PLAN, top=1, hourly="daily", spare_nodes=1)
    page, bought = Page(plan.to_html()), plan.purchase
    cheapest = f"${bought.bill(bought.cheapest).usd_per_month:,.0f}"
    assert cheapest in page.texts["h1"][0] and page.texts["dd"][0] == cheapest
    assert plan.options[0].label in page.texts["p"][0]
    assert page.texts["h2"][:4] == [
        "Four ways to buy",
        "Load and headroom",
        "The machines",
        "When a node fails",
    ]
    assert page.texts["td"].count("API alone") == 1
    assert all(f"${bill.usd_per_month:,.0f}" in page.texts["td"] for bill in bought.bills)
    assert page.tags.count("img") == 3
    assert f"rental price of {load_gpu('b200').price_date}" in page.texts["li"][0]
    assert api_prices().date in " ".join(page.texts["li"])


def test_a_page_needs_nothing_else(cli, tmp_path):
    run = cli("simulate", "--tp", 4, "--concurrency", 8, "--requests", 50, "--html", tmp_path / "out.html")
    page = Page((tmp_path / "out.html").read_text())
    assert run.exit_code == 0
    assert page.texts["h1"][0].startswith("Serves")
    assert page.addresses and all(address.startswith("data:image/") for address in page.addresses)
    assert not {"script", "link"} & set(page.tags)
    assert "url(" not in page.texts["style"][0]


def test_a_no_is_the_headline(cli, tmp_path):
    path = tmp_path / "out.html"
    assert cli("plan", "--gpu", "h100", "--max-gpus", 1, "--html", path).exit_code == 1
    assert Page(path.read_text()).texts["h1"][0].startswith("No plan")
    missed = dsv41sim.simulate(max_tpot_ms=0.01, **SMALL_REPLAY)
    assert Page(missed.to_html()).texts["h1"][0].startswith("Misses the limits")


def test_your_own_price_and_acceptance_are_stated():
    replay = dsv41sim.simulate(usd_per_gpu_hour=2, draft_tokens=3, accept_length=2.5, **SMALL_REPLAY)
    price, servers, *_ = replay.cover().assumptions
    assert "$2.00 per GPU-hour: the price that was given" in price
    assert "2.50 tokens a step" in servers


def test_names_stay_text(tmp_path):
    name = '<b id="x">R&D</b>'
    gpu = tmp_path / "gpu.yaml"
    gpu.write_text((DATA / "hardware/gpus/b200.yaml").read_text() + f"\nname: '{name}'\n")
    for result in (dsv41sim.plan(**SMALL_PLAN | {"gpu": gpu}), dsv41sim.fit(gpu=gpu, tp=4)):
        html = result.to_html()
        assert name not in html
        assert "b" not in Page(html).tags
        assert any(name in text for texts in Page(html).texts.values() for text in texts)


def test_a_result_that_opens_with_a_table_has_a_page_too():
    assert "deepseek-v4.1-flash" in Page(dsv41sim.compare("v4.1").to_html()).texts["td"]


def test_a_page_that_cannot_be_written_leaves_nothing(tmp_path):
    (tmp_path / "taken.html").mkdir()
    with pytest.raises(dsv41sim.InputError, match=r"taken\.html"):
        dsv41sim.fit(tp=4).to_html(tmp_path / "taken.html")
    assert [path.name for path in tmp_path.iterdir()] == ["taken.html"]
