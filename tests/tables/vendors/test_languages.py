"""Exports in other languages, and the vendors' less usual layouts. The files are made up."""

import datetime as dt
import os

import pytest

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import day_number
from hushcount.donor.exports import import_own
from hushcount.donor.tables.layout import Layout
from hushcount.study.tables.importing import import_exports

CYCLE = "Startzeit des Zyklus,Endzeit des Zyklus,Zeitzone des Zyklus,"
NIGHT = "Beginn des Schlafs,Beginn des Aufwachens,Schlafleistung %,Atem (Züge/Min.),Schlafdauer (Min.),Im Bett (Min.),"
WHEN = "2024-03-04 23:00:00,,UTC+01:00,"
SLEPT = "2024-03-04 23:00:00,2024-03-05 07:00:00,80,15,430,480,"
QUARTERS = "Start time,End time,Calories (kcal),Step count\n08:00:00.000Z,08:15:00.000Z,9,{}\n09:00:00.000Z,,9,50\n"


def test_whoop_in_german_adds_its_nap_and_not_its_workout(days):
    scores = "Erholung %,Ruhepuls (Schläge pro Minute),HFV (ms),Haut (Celsius),Sauerstoff %,Belastung,cal,Max,Mittel,"
    files = {
        "zyklen.csv": f"{CYCLE}{scores}{NIGHT}Rest\n{WHEN}64,57,71,33,96,9,2100,151,68,{SLEPT}1\n",
        "Schlaf.csv": f"{CYCLE}{NIGHT}Nickerchen\n{WHEN}{SLEPT}false\n"
        f"{WHEN}2024-03-05 14:00:00,2024-03-05 14:30:00,5,15,25,30,true\n",
        "Trainings.csv": f"{CYCLE}Start,Ende,Dauer (Min.),Name,Belastung,cal,GPS\n"
        f"{WHEN}2024-03-05 18:00:00,2024-03-05 19:00:00,60,Laufen,12,500,true\n",
    }
    assert days(files) == {"03-05": (None, 455, None, 57)}


@pytest.mark.parametrize("steps", ["Nombre de pas", "Schrittzahl", "Recuento de pasos"])
def test_google_fit_is_read_by_its_word_for_steps_and_by_units(days, steps):
    table = f"Jour,Énergie (kcal),{steps},Moyen (kg),Max (kg),Min (kg)\n2024-03-04,1900,6204,68.5,70,67\n"
    one_day = f"Début,Fin,Énergie (kcal),{steps}\n08:00:00.000Z,08:15:00.000Z,9,77\n"
    files = {"Takeout/Google Fit/Jours/Jours.csv": table, "Takeout/Google Fit/Jours/2024-03-04.csv": one_day}
    assert days(files) == {"03-04": (6204, None, 68.5)}


def test_google_fit_in_an_unknown_language_is_refused_as_that(days):
    with pytest.raises(HushcountError, match="Google Fit, in a language that hushcount cannot read"):
        days({"Takeout/Fit/Päivät/Päivät.csv": "Päivä,Kalorit (kcal),Askeleet\n2024-03-04,1900,6204\n"})


def test_google_fits_single_days_count_only_without_its_summary(days):
    files = {f"Takeout/Fit/Daily activity metrics/2024-03-0{day}.csv": QUARTERS.format(day * 100) for day in (4, 5)}
    assert days(files) == {"03-04": (450, None, None), "03-05": (550, None, None)}
    summary = "Date,Calories (kcal),Step count\n2024-03-04,1900,451\n"
    assert days(files | {"Takeout/Fit/Daily activity metrics/All.csv": summary}) == {"03-04": (451, None, None)}


def test_ouras_full_export_takes_the_nights_rate_and_no_deleted_sleep(days):
    sleeps = [("03T23", "04T07", 55.5, 25200, "long_sleep"), ("04T13", "04T14", 70, 1800, "sleep")]
    sleeps.append(("04T18", "04T19", 80, 3000, "deleted"))
    rows = (f"2024-03-{a}:00:00.000+01:00;2024-03-{b}:00:00.000+01:00;{c};{d};{e}\n" for a, b, c, d, e in sleeps)
    files = {
        "App Data/dailyactivity.csv": 'id;contributors;day;steps\na;"{""x"": 1, ""y"": 2}";2024-03-04;8412\n',
        "App Data/dailyreadiness.csv": 'id;contributors;day\nr;"{""resting_heart_rate"": 96}";2024-03-04\n',
        "App Data/sleepmodel.csv": "bedtime_start;bedtime_end;average_heart_rate;total_sleep_duration;type\n"
        + "".join(rows),
    }
    assert days(files) == {"03-04": (8412, 450, None, 55.5)}


def test_garmins_dates_with_no_year_are_the_latest_before_the_files(tmp_path):
    report = tmp_path / "Sleep.csv"
    report.write_text(
        "Sleep Score 7 Days,Resting Heart Rate,Quality,Duration\nJan 2,52,Good,7h 12min\nDec 31,55,Fair,6h 3min\n"
    )
    os.utime(report, (0, dt.datetime(2025, 1, 2, 12).timestamp()))
    table = import_exports(report, Layout()).table
    assert table.select("date", "sleep_min").rows() == [(dt.date(2024, 12, 31), 363), (dt.date(2025, 1, 2), 432)]


def test_samsungs_stages_far_from_the_window_are_skipped_and_change_nothing(tmp_path):
    nights = [dt.datetime(2024, 1, 1, 22) + dt.timedelta(day) for day in range(60)]
    rows = [f"{t},{t + dt.timedelta(hours=5, minutes=n)},{n},40002,UTC+0100," for n, t in enumerate(nights)]
    path = tmp_path / "stages.csv"
    path.write_text("\n".join(["stages,1,1", "start_time,end_time,sleep_id,stage,time_offset", *rows]))
    window = range(day_number(nights[30].date()), day_number(nights[33].date()))
    (whole, _), (near, account) = (import_own([path], Layout(), None, False, days) for days in (None, window))
    found = [
        [row for row in zip(each["date"], each["sleep_min"], strict=True) if row[0] in window] for each in (whole, near)
    ]
    assert found[0] == found[1] == list(zip(window, [329, 330, 331], strict=True))
    assert account.read["sleep stages"] < 20
