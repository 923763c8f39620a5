from generated import write_portraits
from served import wait_until
from studios import running_studio


def audit(studio, method):
    studio.call("POST", "/api/audit", {"method": method})
    wait_until(lambda: studio.call("GET", "/api/audit")["state"] != "running")
    return studio.call("GET", "/api/audit")


def test_a_misfiled_image_is_found_dismissed_reopened_and_fixed(tmp_path):
    folder = write_portraits(tmp_path / "parts", stripes=20, target=20)
    (folder / "target" / "7.png").rename(folder / "stripes" / "misfiled.png")
    with running_studio(folder, training={"automatic": False}) as studio:
        failed = audit(studio, "acf")
        assert failed["state"] == "failed"
        assert "detectors need boxes" in failed["message"]

        suspect = audit(studio, "svm")["suspects"][0]
        assert (suspect["file"], suspect["class"]) == ("stripes/misfiled.png", "stripes")
        path = f"/api/audit/suspects/{suspect['id']}"
        assert suspect not in studio.call("POST", f"{path}/dismiss")["suspects"]
        assert suspect in studio.call("POST", f"{path}/reopen")["suspects"]
        assert studio.call("POST", f"{path}/fix")["fixed"] == 1
        counts = {
            one["name"]: one["count"] for one in studio.call("GET", "/api/project")["classes"]
        }
        assert counts == {"stripes": 20, "target": 20}
