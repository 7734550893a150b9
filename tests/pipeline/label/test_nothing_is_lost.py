"""The file of labels, under two tabs, a spreadsheet, a killed server and a move."""

import csv
import io
import shutil

import pytest

from pipeline.commands.label import opened_session
from pipeline.config.source import DataSource
from pipeline.data.sources.finding import list_source
from pipeline.label import book
from pipeline.label.messages import Doubts, Groups
from profiling.errors import InputError


def labels_in(file):
    return {entry.path: entry.label for entry in list_source(DataSource(str(file))).entries}


def as_a_spreadsheet_saves(rows, file):
    table = [
        ["Sorted on Monday"],
        [name.title() for name in rows[0]],
        *(x.values() for x in rows),
        [],
    ]
    csv.writer(text := io.StringIO(), delimiter=";").writerows(table)
    file.write_text(text.getvalue(), "utf-8-sig")


def test_a_moved_project_still_reads_and_the_photos_are_untouched(opened, dump, tmp_path):
    before = {path: path.read_bytes() for path in dump.rglob("*.*")}
    page = opened(dump)
    page.label(photos := page.screen()[1])
    assert {path: path.read_bytes() for path in dump.rglob("*.*")} == before
    moved = shutil.move(dump.parent, tmp_path / "sent") / "labels.csv"
    assert labels_in(moved).keys() == {f"dump/{photo['name']}" for photo in photos}
    assert all((moved.parent / path).is_file() for path in labels_in(moved))
    assert opened(moved.parent / "dump", (), moved).ask("state")["state"]["decided"] == 24


def test_a_stale_tab_cannot_overwrite_the_other_tabs_label(opened, dump):
    page = opened(dump)
    photos = page.screen()[1][:3]
    first = page.label(photos[:1], label="red")["step"]
    answer = page.label(photos, label="blue")
    assert answer["conflicts"] == [photos[0]["id"]]
    assert [photo["label"] for photo in answer["photos"]] == ["red", "blue", "blue"]
    page.label(answer["photos"][:1], label="green")
    assert page.ask("undo", step=first)["photos"][0]["label"] == "green"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_spreadsheets_old_copy_keeps_its_edits_and_loses_none_of_ours(opened, dump, restarts):
    page = opened(dump, ("007", "blue", "green"))
    photos = page.label(page.screen()[1][:4], label="007")["photos"]
    paths = [f"dump/{photo['name']}" for photo in photos]
    opened_then = [row | {"label": "7", "note": ""} for row in page.rows().values()]
    page.label(photos[:1], label="green")
    page.label(later := page.screen()[1][:1], label="blue")
    opened_then[1] |= {"label": "blue", "note": "=check"}
    as_a_spreadsheet_saves(opened_then, page.file)
    page = opened(dump, ()) if restarts else page
    assert "put back" in page.ask("state")["state"]["notices"][-1]
    expected = dict(zip(paths, ("green", "blue", "007", "007"), strict=True))
    assert labels_in(page.file) == expected | {f"dump/{later[0]['name']}": "blue"}
    assert page.rows()[paths[1]]["Note"] == "'=check"


def test_labels_wait_in_the_journal_while_the_file_is_broken_or_locked(opened, dump, monkeypatch):
    page = opened(dump)
    first, second, third = ([photo] for photo in page.screen()[1][:3])
    page.label(first)
    sound = page.file.read_text()
    page.file.write_text(broken := sound + "a.png,red,sideways,,,\n")
    assert "'sideways' is not a split" in page.label(second)["state"]["trouble"]
    assert page.file.read_text() == broken
    page.file.write_text(sound)

    def locked(*_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(book, "write_bytes", locked)
        assert "open in a spreadsheet" in page.label(third)["state"]["trouble"]
    with page.file.with_name(".labels.csv.journal").open("a") as journal:
        journal.write('\n{"records": {"dump/cut short')
    assert len(opened(dump).rows()) == 3


def test_renaming_merging_and_undoing_keep_every_label(opened, dump):
    page = opened(dump)
    page.label(page.screen()[1])
    before = labels_in(page.file)
    steps = [
        page.ask("class", old=old, name=new)["step"]
        for old, new in (("red", "=1+1"), (None, "mistyped"), ("green", "BLUE"))
    ]
    names = {"red": "=1+1", "green": "blue", "blue": "blue"}
    assert labels_in(page.file) == {path: names[label] for path, label in before.items()}
    assert {row["label"] for row in page.rows().values()} == {"'=1+1", "blue"}
    assert page.client.post("/token/api/class", json={"old": "blue", "name": ""}).status_code == 400
    for step in reversed(steps):
        state = page.ask("undo", step=step)["state"]
    assert (labels_in(page.file), [x["name"] for x in state["classes"]]) == (before, [*names])


def test_another_table_or_another_server_keeps_its_file(opened, dump):
    (file := dump.parent / "labels.csv").write_text(own := "image,kind\na.png,nut\n")
    with pytest.raises(InputError, match="give another --out"):
        opened(dump)
    assert file.read_text() == own
    file.unlink()
    opened(dump)
    with pytest.raises(InputError, match="Another `pipeline label`"):
        opened_session({"data": str(dump)}, (), file).__enter__()


def test_the_file_may_be_inside_the_dump(opened, dump):
    page = opened(dump, out=dump / "labels.csv")
    page.label(page.screen()[1])
    state = opened(dump, (), dump / "labels.csv").ask("state")["state"]
    assert (state["decided"], state["photos"], state["notices"]) == (24, 150, [])
    assert labels_in(dump) == labels_in(dump / "labels.csv")


def test_photos_from_a_zip_file_outlive_the_cache(opened, dump, monkeypatch, tmp_path):
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    page = opened(archive := shutil.make_archive(dump, "zip", dump))
    page.label(page.screen()[1])
    shutil.rmtree(tmp_path / "cache")
    assert [(dump.parent / path).is_file() for path in labels_in(page.file)] == [True] * 24
    state = opened(archive).ask("state")["state"]
    assert (state["decided"], state["photos"]) == (24, 150)


def test_points_are_stored_as_a_run_reads_them(opened, dump):
    page = opened(dump, ("nut",), task="locate")
    kind, (marked, empty, dropped, *_) = page.screen()
    assert (kind, marked["width"], marked["height"]) == ("points", 64, 48)
    page.label([marked], marks=[["nut", 16, 12, 16, 12], ["nut", 48, 6, 48, 6]])
    page.label([empty], marks=[])
    page.label([dropped], status="drop")
    found = {x.path: x.objects for x in list_source(DataSource(str(page.file))).entries}
    assert found == {
        f"dump/{marked['name']}": (("nut", 0.25, 0.25, 0, 0), ("nut", 0.75, 0.125, 0, 0)),
        f"dump/{empty['name']}": (),
    }
    assert opened(dump, ()).ask("state")["state"]["classes"][0]["name"] == "nut"
    with pytest.raises(InputError, match="another task"):
        opened(dump, task="classify")


def test_a_note_added_to_a_stale_row_keeps_the_newer_label(opened, dump):
    page = opened(dump)
    (photo,) = page.label(page.screen()[1][:1], label="red")["photos"]
    (stale,) = page.rows().values()
    page.label([photo], label="blue")
    as_a_spreadsheet_saves([stale | {"note": "blurry"}], page.file)
    page.ask("state")
    assert [(row["label"], row["Note"]) for row in page.rows().values()] == [("blue", "blurry")]


def test_after_a_restart_a_test_photos_burst_stays_out_of_training(opened, dump):
    page = opened(dump)
    bursts = [int(photo.file.name[:4]) // 5 for photo in page.session.work.photos]
    page.session.screens.adviser.groups = Groups(bursts, list(range(150)), [])
    for _ in range(2):
        page.label(page.screen()[1])
    before, page = page.rows(), opened(dump)
    assert {"drawn", "held out"} < {row["status"] for row in before.values()}
    while (screen := page.screen())[0] != "done":
        page.label(screen[1])
    for path, row in before.items():
        assert [page.rows()[path][key] for key in ("split", "group_id")] == [
            row["split"],
            row["group_id"],
        ]


def test_corrections_reach_an_existing_file_but_not_what_the_user_changed(
    opened, draw, tmp_path, capsys
):
    for number in range(12):
        (folder := tmp_path / "project/set" / ("red", "green")[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        draw(number % 2, number).save(folder / f"{number}.png")
    page = opened(source := tmp_path / "project/set", ())
    page.label(
        [x for x in page.screen(view="labelled")[1] if x["name"] == "red/2.png"], status="drop"
    )
    (sheet := tmp_path / "review.csv").write_text(
        "path,correction\nred/0.png,green\nred/2.png,green\n"
    )
    rows = opened(source, (), corrections=str(sheet)).rows()
    assert [rows[f"set/red/{n}.png"]["label"] for n in (0, 2, 4)] == ["green", "", "red"]
    assert "not those of --corrections: set/red/2.png" in capsys.readouterr().err


def test_a_single_burst_ends_with_the_reason_and_not_a_command_that_fails(opened, dump):
    page = opened(dump, group_pattern="(DCIM)")
    page.label(page.screen()[1])
    assert "too few scenes" in page.session.ending()["obstacles"][0]


def test_a_merge_does_not_shift_the_classes_that_review_suggests(opened, dump):
    page = opened(dump)
    page.label(photos := page.screen()[1])
    adviser, doubted = page.session.screens.adviser, next(x for x in photos if "blue" in x["name"])
    adviser.groups = Groups(list(range(150)), list(range(150)), [])

    def doubts(*_):
        return Doubts({doubted["id"]: page.session.work.classes.index("green")}, True)

    adviser.ask = doubts
    assert page.screen(view="review")[1][0]["suggested"] == "green"
    page.ask("class", old="red", name="green")
    assert page.screen(view="review")[1][0]["suggested"] == "green"
