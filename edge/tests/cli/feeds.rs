//! A small feed with every GTFS feature that matters, saved in the ways that people save files.

use std::io::Write;

use serde_json::{Value, json};

use crate::server::{Server, response};
use crate::{Scratch, columns};

const FEED: [(&str, &str); 7] = [
    (
        "routes.txt",
        "route_id,route_short_name,route_type\nr1,Uno,1\nr2,Due,3\n",
    ),
    (
        "stops.txt",
        "stop_id,stop_name,stop_lat,stop_lon,parent_station\n\
         hall,Città,45.0,9.0,\np1,Platform 1,45.0,9.0,hall\np2,Platform 2,45.01,9.0,hall\n\
         m1,Mercato,45.1,9.0,\nm2,MERCATO,45.1001,9.0,\nm3,Mercato,45.2,9.0,\n\
         via,Via,45.3,9.0,\nend,Porto,45.4,9.0,\n",
    ),
    (
        "trips.txt",
        "route_id,service_id,trip_id\nr1,week,day\n\
         r1,week,night\nr2,week,shuttle\n\
         r2,extra,special\n",
    ),
    (
        "stop_times.txt",
        "trip_id,arrival_time,departure_time,stop_id,stop_sequence,pickup_type,drop_off_type\n\
         day,8:00:59,8:00:59,p1,1,,\nday,,,m1,2,1,\n\
         day,08:30:00,08:31:00,end,10,,\n\
         day,,,via,3,,1\nnight,23:50:00,23:50:00,end,1,,\n\
         night,24:05:00,24:06:00,m2,2,,\n\
         night,00:20:00,00:20:00,p2,3,,\n\
         shuttle,00:00:00,00:00:00,end,1,,\n\
         shuttle,00:07:00,00:07:00,m3,2,,\n\
         special,12:00:00,12:00:00,p1,1,,\n\
         special,12:10:00,12:10:00,end,2,,\n",
    ),
    (
        "frequencies.txt",
        "trip_id,start_time,end_time,headway_secs\nshuttle,09:00:00,10:00:00,1800\n",
    ),
    (
        "calendar.txt",
        "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,start_date,end_date\n\
         week,1,1,1,1,1,0,0,20261013,20261030\n",
    ),
    (
        "calendar_dates.txt",
        "service_id,date,exception_type\nweek,20261015,2\nextra,20261017,1\n",
    ),
];

fn save(scratch: &Scratch, folder: &str, change: impl Fn(&str) -> Vec<u8>) {
    for (name, text) in &FEED {
        scratch.write(&format!("{folder}/{name}"), change(text));
    }
}

fn zipped(files: impl Iterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(&content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn mac_zip() -> Vec<u8> {
    zipped(FEED.iter().flat_map(|(name, text)| {
        [
            (format!("feed/{name}"), text.as_bytes().to_vec()),
            (format!("__MACOSX/feed/{name}"), vec![0; 9]),
        ]
    }))
}

fn freeze(scratch: &Scratch, source: &str, date: &str) -> Value {
    scratch
        .run(&format!(
            "suite tasks commuter --set gtfs={source} --set date={date} --set snapshot=day.json"
        ))
        .ok();
    edgeval_models::files::read_json(&scratch.path("day.json")).unwrap()
}

#[test]
fn a_day_is_frozen_as_the_specification_says() {
    let scratch = Scratch::new();
    save(&scratch, "feed", |text| text.into());
    let timetable = &freeze(&scratch, "feed", "2026-10-14")["timetable"];
    let stations = json!([
        ["Città", ["p1", "p2"]],
        ["Mercato", ["m1", "m2"]],
        ["Mercato", ["m3"]],
        ["Porto", ["end"]],
        ["Via", ["via"]]
    ]);
    assert_eq!(
        columns(
            timetable["stations"].as_array().unwrap(),
            &["name", "stops"]
        ),
        stations
    );
    let mut trips: Vec<&Value> = timetable["trips"]
        .as_array()
        .unwrap()
        .iter()
        .map(|trip| &trip["calls"])
        .collect();
    trips.sort_by_key(|calls| calls[0][1].as_u64());
    let expected = json!([
        // Seconds cut, blanks spread evenly, no boarding at the second stop, no alighting at the
        // third.
        [
            [0, 480, 480, 0],
            [1, 490, 490, 1],
            [4, 500, 500, 2],
            [3, 510, 511, 0]
        ],
        [[3, 540, 540, 0], [2, 547, 547, 0]],
        [[3, 570, 570, 0], [2, 577, 577, 0]],
        [[3, 1430, 1430, 0], [1, 1445, 1446, 0], [0, 1460, 1460, 0]],
    ]);
    assert_eq!(json!(trips), expected);
    assert_eq!(
        freeze(&scratch, "feed", "2026-10-17")["timetable"]["trips"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    for date in ["2026-10-15", "2026-10-18", "2027-01-04"] {
        scratch
            .run(&format!(
                "suite tasks commuter --set gtfs=feed --set date={date}"
            ))
            .fails(2, "runs from 2026-10-13 to 2026-10-30");
    }
    scratch.run("suite check commuter --set gtfs=feed").ok();
    scratch
        .run("suite tasks commuter --set gtfs=feed --set routes=uno")
        .ok()
        .says("2 trips");
    scratch
        .run("suite tasks commuter --set gtfs=feed --set routes=r3")
        .fails(2, "no route `r3`");
}

#[test]
fn a_feed_reads_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    save(&scratch, "clean", |text| text.into());
    let expected = freeze(&scratch, "clean", "2026-10-14")["timetable"].clone();
    let lines = |text: &str, change: fn(usize, &str) -> String| {
        text.lines()
            .enumerate()
            .map(|(at, line)| change(at, line) + "\n")
            .collect::<String>()
            .into_bytes()
    };
    type Way<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let ways: [Way; 10] = [
        &|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        &|text| text.replace('\n', "\r").into(),
        &|text| {
            format!("\u{feff}{}", text.replace(',', "\t"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        &|text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        &|text| text.chars().map(|character| character as u8).collect(),
        &|text| format!("sep=;\n{}", text.replace(',', ";").replace('.', ",")).into(),
        &|text| format!("Orario, ottobre\n\n{}", text.replace('\n', "\n,,\n\n")).into(),
        &|text| {
            lines(text, |at, line| {
                if at == 0 {
                    line.to_uppercase().replace('_', " ")
                } else {
                    line.replace(',', " , ")
                }
            })
        },
        &|text| {
            lines(text, |_, line| {
                line.rsplit(',')
                    .map(|field| format!("\"{field}\""))
                    .collect::<Vec<_>>()
                    .join(",")
            })
        },
        &|text| {
            text.replace("20261013", "13/10/2026")
                .replace("20261030", "2026-10-30")
                .replace("23:50:00", "11:50 PM")
                .into()
        },
    ];
    for (index, way) in ways.into_iter().enumerate() {
        save(&scratch, "other", way);
        assert_eq!(
            freeze(&scratch, "other", "14/10/2026")["timetable"],
            expected,
            "way {index}"
        );
    }
    save(&scratch, "outer/inner/feed", |text| {
        text.replace("stop_lat,stop_lon", "latitude,longitude")
            .into()
    });
    scratch.write("outer/inner/feed/stops.csv", "an older copy");
    std::fs::rename(
        scratch.path("outer/inner/feed/frequencies.txt"),
        scratch.path("outer/inner/feed/frequencies.txt.txt"),
    )
    .unwrap();
    assert_eq!(
        freeze(&scratch, "outer", "2026-10-14")["timetable"],
        expected
    );
    scratch.write("mac.zip", mac_zip());
    let snapshot = freeze(&scratch, "mac.zip", "20261014");
    assert_eq!(
        (&snapshot["timetable"], &snapshot["source"]["sha256"]),
        (&expected, &json!(edgeval_models::digest::sha256(mac_zip())))
    );
}

#[test]
fn a_bad_feed_is_refused_with_its_file_line_and_cause() {
    let scratch = Scratch::new();
    let cases = [
        (
            "08:30:00",
            "8h30",
            "stop_times.txt, line 4: arrival_time: `8h30` is not a time",
        ),
        (
            "day,,,via",
            "day,,,vai",
            "stop_times.txt, line 5: stop_id: `vai` is not in stops.txt",
        ),
        (
            "20261030",
            "03/11/2026",
            "calendar.txt, line 2: end_date: `03/11/2026` could be",
        ),
        (
            "Via,45.3",
            "Via, nord,45.3,9.0,hall",
            "stops.txt, line 8: it has 8 fields",
        ),
        (
            "stop_sequence",
            "order",
            "stop_times.txt has no `stop_sequence` column",
        ),
        (
            "r1,week,night",
            "r1,week,\"night",
            "trips.txt, line 3: a quoted field runs on",
        ),
        (
            "10:00:00,1800",
            "08:00:00,1800",
            "frequencies.txt, line 2: end_time is before",
        ),
        (
            "08:30:00",
            "0.35",
            "line 4: arrival_time: `0.35` could be a time or a number",
        ),
        (
            "m1,2,1,",
            "m1,2,7,",
            "line 3: pickup_type: `7` is not 0 to 3",
        ),
        ("1800", "0", "frequencies.txt, line 2: headway_secs is 0"),
    ];
    for (right, wrong, message) in cases {
        for line_end in ["\n", "\r\n"] {
            save(&scratch, "feed", |text| {
                text.replace(right, wrong).replace('\n', line_end).into()
            });
            scratch
                .run("suite tasks commuter --set gtfs=feed --set date=2026-10-14")
                .fails(2, message);
        }
    }
    for (right, wrong, warning) in [
        (
            "day,,,via",
            "dya,,,via",
            "1 rows of stop_times.txt were left out, since an id such as \"dya\"",
        ),
        (
            "shuttle,09",
            "Shuttle,09",
            "1 rows of frequencies.txt were left out",
        ),
        (
            "r1,week,day",
            "r1,Week,day",
            "1 rows of trips.txt were left out",
        ),
        (
            "45.01,9.0,hall",
            "45.01,9.0,Hall",
            "a parent_station such as \"Hall\"",
        ),
        (
            "20261013,20261030",
            "20261030,20261013",
            "calendar.txt, line 2: end_date is before start_date",
        ),
        (
            "week,20261015",
            "Week,20261015",
            "a service such as \"Week\"",
        ),
        (
            "r2,extra,special",
            "r2,extra,day",
            "trips.txt, line 5: this trip_id came earlier",
        ),
        ("via,3", "via,2", "1 trips were left out"),
        ("09:00:00,10:00:00", "23:30:00,00:40:00", "froze 5 trips"),
    ] {
        save(&scratch, "feed", |text| text.replace(right, wrong).into());
        scratch
            .run("suite tasks commuter --set gtfs=feed")
            .ok()
            .says(warning);
    }
    save(&scratch, "feed", |text| {
        text.replace("08:30:00,08:31:00", "07:00:00,07:00:00")
            .into()
    });
    scratch
        .run("suite tasks commuter --set gtfs=feed")
        .ok()
        .says("1 trips were left out, such as \"day\"");

    scratch.write("cut.zip", &mac_zip()[..700]);
    scratch
        .run("suite tasks commuter --set gtfs=cut.zip")
        .fails(2, "whole zip");
    scratch.write(
        "bomb.zip",
        zipped(
            ["stop_times.txt", "routes.txt"]
                .map(|name| (name.to_owned(), vec![b' '; 40 << 20]))
                .into_iter(),
        ),
    );
    scratch
        .run("suite tasks commuter --set gtfs=bomb.zip")
        .fails(2, "times its packed size");
}

#[test]
fn a_url_a_zip_and_a_snapshot_are_the_same_tasks_and_rescore_without_them() {
    let scratch = Scratch::new();
    let server = Server::start(|_| response(200, mac_zip()));
    let url = format!(
        "run commuter --model oracle --set gtfs={}/feed.zip --set snapshot=day.json",
        server.url
    );
    scratch
        .run(&format!("{url} --offline"))
        .fails(2, "downloads are off");
    scratch.run(&url).ok().says("10 episodes to run");
    scratch.write("copy.zip", mac_zip());
    for line in [
        &url,
        "run commuter --model oracle --set gtfs=day.json",
        "run commuter --model oracle --set gtfs=copy.zip",
    ] {
        scratch
            .run(line)
            .ok()
            .says("0 episodes to run, 10 already stored");
    }
    assert_eq!(server.take().len(), 1);

    scratch
        .run("suite tasks commuter --set gtfs=day.json --set date=2026-10-20")
        .fails(2, "is a snapshot");
    scratch
        .run("suite tasks commuter --set gtfs=copy.zip --set snapshot=copy.zip")
        .fails(2, "left alone");
    scratch.write(
        "day.json",
        std::fs::read_to_string(scratch.path("day.json"))
            .unwrap()
            .replace("\"version\":1", "\"version\":2"),
    );
    scratch
        .run("suite tasks commuter --set gtfs=day.json")
        .fails(2, "version 2");

    let elsewhere = Scratch::new();
    std::fs::copy(scratch.path("edgeval.db"), elsewhere.path("edgeval.db")).unwrap();
    assert_eq!(
        elsewhere.run("rescore --format json").ok().json(),
        json!([{"rescored": 10, "changed": 0, "skipped": 0}])
    );
}

#[test]
fn a_trip_that_runs_on_demand_is_left_out_with_a_warning() {
    let scratch = Scratch::new();
    save(&scratch, "feed", |text| {
        match text.contains("stop_sequence") {
            true => (text.replacen("drop_off_type", "drop_off_type,location_id", 1)
                + "night,,,,4,,,zone\n")
                .into(),
            false => text.into(),
        }
    });
    let ran =
        scratch.run("suite tasks commuter --set gtfs=feed --set date=2026-10-14 --set tasks=1");
    ran.ok().says("such as \"night\": they run on demand");
}

#[test]
fn many_stops_of_one_name_are_not_compared_in_pairs() {
    let scratch = Scratch::new();
    // Half are 300 m apart, and half lie in one spot.
    let stop = |at: u32| match at % 2 {
        0 => (
            10.0 + f64::from(at / 600) * 0.003,
            f64::from(at % 600) * 0.003,
        ),
        _ => (20.0 + f64::from(at) * 1e-9, 0.0),
    };
    let stops: String = (0..200_000)
        .map(|at| format!("s{at},Stop,{},{},\n", stop(at).0, stop(at).1))
        .collect();
    save(&scratch, "feed", |text| match text.contains("stop_lat") {
        true => format!("{text}{stops}").into(),
        false => text.into(),
    });
    let capped = [
        "sh",
        "-c",
        "ulimit -d 1048576; ulimit -t 60; exec \"$0\" \"$@\"",
    ];
    let line = "suite tasks commuter --set gtfs=feed --set date=2026-10-14 --set tasks=1";
    let ran = Scratch::finish(scratch.command(&capped, line), "");
    assert_eq!(ran.ok().lines().len(), 1);
}
