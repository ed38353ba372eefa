//! The solver and the scorer against brute force, and the model of Rome against its source.

use std::collections::BTreeMap;
use std::path::Path;

use edgeval_models::random::Random;

use super::answer::{Answer, AnswerLeg};
use super::clock::Time;
use super::solver::{Journey, Leg, Objective, Query, solve};
use super::timetable::{Line, Station, StopTime, Timetable, Trip};
use super::{gtfs, rome, scorer};

const STATIONS: usize = 5;

/// Small and crowded, with loops, bans, waits and many equal times.
fn tangle(random: &mut Random) -> Timetable {
    let trip = |_| {
        let mut now = Time(random.below(12) as u16);
        let call = |random: &mut Random| {
            let arrive = now.plus(random.below(3) as i16);
            now = arrive.plus(random.below(2) as i16);
            StopTime {
                station: random.below(STATIONS),
                arrive,
                depart: now,
                board: random.below(8) > 0,
                alight: random.below(8) > 0,
            }
        };
        let line = random.below(2);
        let length = 2 + random.below(4);
        let mut call = call;
        Trip {
            line,
            calls: (0..length).map(|_| call(random)).collect(),
        }
    };
    Timetable {
        trips: (0..7).map(trip).collect(),
        stations: (0..STATIONS)
            .map(|at| Station {
                name: at.to_string(),
                stops: Vec::new(),
            })
            .collect(),
        lines: (0..2)
            .map(|at| Line {
                name: at.to_string(),
                route: at.to_string(),
            })
            .collect(),
    }
}

/// Every list of legs with at most one change, possible or not.
fn every_itinerary(timetable: &Timetable) -> Vec<Vec<Leg>> {
    let mut legs = Vec::new();
    for (trip, Trip { calls, .. }) in timetable.trips.iter().enumerate() {
        legs.extend((0..calls.len()).flat_map(|off| (0..off).map(move |on| Leg { trip, on, off })));
    }
    let pairs = legs
        .iter()
        .flat_map(|&first| legs.iter().map(move |&second| vec![first, second]));
    legs.iter().map(|&leg| vec![leg]).chain(pairs).collect()
}

/// The rules as the prompt states them.
fn travel(timetable: &Timetable, query: &Query, legs: &[Leg]) -> Option<Journey> {
    let mut here = query.from;
    let mut now = query.depart_after.unwrap_or(Time(0));
    for leg in legs {
        let [on, off] = leg.ends(timetable);
        let rides = on.station == here
            && on.station != off.station
            && on.depart >= now
            && on.board
            && off.alight;
        (here, now) = (rides && query.allows(timetable.trips[leg.trip].line))
            .then_some((off.station, off.arrive))?;
    }
    let arrives = here == query.to
        && now <= query.arrive_by.unwrap_or(Time::END)
        && legs.len() <= query.max_changes + 1;
    arrives.then(|| Journey {
        legs: legs.to_vec(),
        depart: legs[0].ends(timetable)[0].depart,
        arrive: now,
    })
}

#[test]
fn the_solver_and_the_scorer_agree_with_brute_force() {
    let mut possible = 0;
    let mut tied = 0;
    for seed in 0..400 {
        let random = &mut Random::new(seed);
        let timetable = tangle(random);
        let from = random.below(STATIONS);
        let query = Query {
            from,
            to: (from + 1 + random.below(STATIONS - 1)) % STATIONS,
            objective: [Objective::EarliestArrival, Objective::LatestDeparture][random.below(2)],
            depart_after: (random.below(2) == 0).then(|| Time(random.below(8) as u16)),
            arrive_by: (random.below(2) == 0).then(|| Time(8 + random.below(10) as u16)),
            lines: (random.below(4) == 0).then(|| vec![0]),
            max_changes: random.below(3).min(1),
        };
        // Lower is better: the time that is scored, then the tie-break.
        let rank = |journey: &Journey| match (
            query.objective,
            i32::from(journey.depart.0),
            i32::from(journey.arrive.0),
        ) {
            (Objective::EarliestArrival, depart, arrive) => (arrive, -depart),
            (Objective::LatestDeparture, depart, arrive) => (-depart, arrive),
        };
        let all = every_itinerary(&timetable);
        let valid: Vec<Journey> = all
            .iter()
            .filter_map(|legs| travel(&timetable, &query, legs))
            .collect();
        let best = valid.iter().map(rank).min();
        let gold = solve(&timetable, &query);
        assert_eq!(gold.as_ref().map(rank), best, "seed {seed}");
        assert!(gold.iter().all(|gold| valid.contains(gold)), "seed {seed}");
        assert_eq!(
            scorer::judge(&timetable, &query, Some(Answer::Impossible)).is_ok(),
            best.is_none()
        );

        let optimal = valid
            .iter()
            .filter(|journey| Some(rank(journey).0) == best.map(|best| best.0));
        let right: Vec<Vec<AnswerLeg>> = optimal
            .map(|journey| AnswerLeg::from_journey(&timetable, journey))
            .collect();
        for legs in all
            .iter()
            .filter(|legs| legs[0].ends(&timetable)[0].station == from)
        {
            let written: Vec<AnswerLeg> = legs
                .iter()
                .map(|&leg| AnswerLeg::from_leg(&timetable, leg))
                .collect();
            let verdict =
                scorer::judge(&timetable, &query, Some(Answer::Itinerary(written.clone())));
            assert_eq!(
                verdict.is_ok(),
                right.contains(&written),
                "seed {seed}: {written:?}: {verdict:?}"
            );
        }
        if query.max_changes < 2 {
            let listed = super::ties::all(&timetable, &query);
            assert!(
                listed.iter().all(|legs| right.contains(legs))
                    && right.iter().all(|legs| listed.contains(legs)),
                "seed {seed}"
            );
        }
        possible += usize::from(best.is_some());
        tied += usize::from(right.len() > 1);
    }
    assert!(
        possible > 200 && tied > 50,
        "{possible} possible, {tied} tied"
    );
}

/// The trips of each route and list of stops, in order of time.
fn patterns(timetable: &Timetable) -> BTreeMap<(&str, Vec<&str>), Vec<Vec<i32>>> {
    let mut patterns: BTreeMap<_, Vec<Vec<i32>>> = BTreeMap::new();
    for trip in &timetable.trips {
        let stops = trip
            .calls
            .iter()
            .map(|call| timetable.stations[call.station].stops[0].as_str())
            .collect();
        let trips = patterns
            .entry((timetable.lines[trip.line].route.as_str(), stops))
            .or_default();
        trips.push(trip.calls.iter().map(|call| call.depart.0.into()).collect());
        trips.sort();
    }
    patterns
}

#[test]
fn the_model_of_rome_stays_close_to_the_feed() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../shared/data/gtfs/roma-metro-tram-2026-10.zip");
    if !path.exists() {
        return std::io::Write::write_all(
            &mut std::io::stderr(),
            b"skipped: the Rome feed is absent\n",
        )
        .unwrap();
    }
    let feed = gtfs::freeze(
        &path,
        "rome",
        "2026-10-14".parse().ok(),
        &gtfs::Routes::MetroAndTrams,
    )
    .unwrap()
    .timetable;
    let model = rome::timetable().unwrap();
    assert_eq!(
        (feed.trips.len(), feed.stations.len(), model.stations.len()),
        (1644, 110, 110)
    );
    let mut real = patterns(&feed);
    let modelled = patterns(&model);
    real.retain(|_, trips| trips.len() > 1);
    assert_eq!(
        real.keys().collect::<Vec<_>>(),
        modelled.keys().collect::<Vec<_>>()
    );

    for (((route, stops), real), modelled) in real.iter().zip(modelled.values()) {
        let name = format!("{route} from {}", stops[0]);
        let ends = |trips: &[Vec<i32>]| (trips[0][0], trips[trips.len() - 1][0]);
        assert_eq!(ends(real), ends(modelled), "first and last of {name}");
        assert!(
            real.len().abs_diff(modelled.len()) <= 1 + real.len() / 50,
            "{name}: {} trips against {}",
            modelled.len(),
            real.len()
        );
        for hour in 4..26 {
            let count =
                |trips: &[Vec<i32>]| trips.iter().filter(|trip| trip[0] / 60 == hour).count();
            assert!(
                count(real).abs_diff(count(modelled)) <= 2,
                "{name} at {hour}:00"
            );
        }
        for at in 0..stops.len() {
            let median = |trips: &[Vec<i32>]| {
                *trips
                    .iter()
                    .map(|trip| trip[at] - trip[0])
                    .collect::<Vec<_>>()
                    .select_nth_unstable(trips.len() / 2)
                    .1
            };
            assert!(
                (median(real) - median(modelled)).abs() <= 1,
                "{name} to {}",
                stops[at]
            );
        }
    }
}

#[test]
fn trip_ids_say_nothing_about_times() {
    let trips = rome::timetable().unwrap().trips;
    let rising = trips
        .windows(2)
        .filter(|pair| pair[0].calls[0].depart < pair[1].calls[0].depart)
        .count();
    assert!((rising as f64 / trips.len() as f64 - 0.5).abs() < 0.03);
}
