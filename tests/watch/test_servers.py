"""The command against real MediaMTX and Mosquitto."""

import os
from datetime import UTC, datetime

import pytest
import sites
from sites import MediaMtx, Mosquitto, Publisher, Subscriber, Watch, WebhookServer, wait_for

from boxwood.watch.receivers import Broker, DeliveryError
from boxwood.watch.secrets import Secret
from boxwood.watch.store import Store

pytestmark = pytest.mark.skipif(bool(sites.missing_servers()), reason=str(sites.missing_servers()))

LOGIN = "me", "hunter/#2"


def test_nothing_is_lost_when_cameras_receivers_and_watch_itself_go_down(tmp_path):
    clip, name = sites.write_passing_disc(tmp_path / "disc.mp4"), "a/b #+<ü>"
    with (
        MediaMtx(tmp_path) as server,
        Mosquitto(tmp_path, LOGIN) as broker,
        Subscriber(broker.port, LOGIN) as subscriber,
        WebhookServer() as webhook,
    ):
        camera = {"source": server.url("door"), "model": sites.DISC_MODEL}
        site = {"cameras": {name: camera | {"lines": {"middle": sites.MIDDLE}}}}
        site["send"] = [
            {"webhook": webhook.url},
            {"mqtt": broker.url.replace("//", "//me:${KEY}@")},
        ]
        environment = os.environ | {"KEY": LOGIN[1]}
        with Watch(tmp_path, site, environment=environment) as watch:

            def wait_for_more(records):
                count = len(records())
                wait_for(lambda: len(records()) > count)

            def wait_until_lost():
                wait_for(lambda: watch.health()["cameras"][0]["state"] == "lost", step=0.2)

            wait_until_lost()  # it is down at the start
            with Publisher(clip, server.url("door"), 10):
                wait_for(lambda: webhook.records and subscriber.records)
                started = datetime.now(UTC)
                broker.stop()
                webhook.stop()
                wait_for_more(watch.stored)
                watch.kill()
                before = watch.stored()
                watch.start()
                wait_for_more(watch.stored)
                server.stop()
                wait_until_lost()
                for service in server, broker, webhook:
                    service.start()
                wait_for_more(watch.stored)
                wait_for(lambda: all(one["is_ok"] for one in watch.health()["receivers"]), step=0.2)
                assert watch.stop() == 0
        stored = watch.stored()
        wait_for(lambda: subscriber.records[-1] == stored[-1])
    assert stored[: len(before)] == before
    assert sites.first_arrivals(webhook.records) == stored
    assert sites.first_arrivals(subscriber.records) == stored
    assert {topic for topic, _ in subscriber.messages} == {"boxwood/a%2Fb %23%2B<ü>/line/middle"}
    assert "hunter" not in watch.log.read_text()
    with Store(watch.data) as store:
        assert sum(total.count for total in store.totals()) == len(stored)
        causes = {one.cause for one in store.downtime(name, started, datetime.now(UTC))}
    assert {"stopped", "lost"} <= causes


def test_a_wrong_password_is_named(tmp_path):
    with Mosquitto(tmp_path, LOGIN) as server:
        url = server.url.replace("//", "//me:wrong@")
        broker = Broker(Secret(url, url), None, None)
        with pytest.raises(DeliveryError, match="Check the user and the password"):
            broker.keep_alive()
        broker.close()
