//! Wrong answers for `suite check`. Each is wrong by how it is made, without asking the scorer.

use edgeval_models::chat::Reply;
use serde_json::{Value, json};

use super::answer::{Answer, AnswerLeg};
use super::solver::{Journey, Leg, Objective, Query, solve};
use super::timetable::Timetable;
use super::words::Prompts;
use crate::types::replies::{call, say};

type Mistakes = Vec<(&'static str, Vec<Reply>)>;

struct WrongAnswerBuilder<'a> {
    timetable: &'a Timetable,
    words: &'a Prompts,
    query: &'a Query,
    made: Mistakes,
}

pub fn all(timetable: &Timetable, words: &Prompts, query: &Query) -> Mistakes {
    let mut maker = WrongAnswerBuilder {
        timetable,
        words,
        query,
        made: Vec::new(),
    };
    match solve(timetable, query) {
        Some(gold) => {
            maker.misrecorded(&gold);
            maker.misfiled(&gold);
            maker.misplaced(&gold);
            maker.mistimed(&gold);
            maker.misjoined(&gold);
        }
        None => maker.impossible_itineraries(),
    }
    maker.made
}

impl WrongAnswerBuilder<'_> {
    fn save(&self, legs: Vec<AnswerLeg>) -> Reply {
        Answer::Itinerary(legs).to_reply(self.words)
    }

    fn add(&mut self, kind: &'static str, legs: Option<Vec<AnswerLeg>>) {
        let replies = legs.map(|legs| vec![self.save(legs)]);
        self.made.extend(replies.map(|replies| (kind, replies)));
    }

    /// The right itinerary with one leg changed, where `change` finds a way.
    fn vary(
        &mut self,
        kind: &'static str,
        gold: &Journey,
        index: usize,
        change: impl FnOnce(&mut AnswerLeg) -> Option<()>,
    ) {
        let mut legs = AnswerLeg::from_journey(self.timetable, gold);
        self.add(kind, change(&mut legs[index]).map(|()| legs));
    }

    /// The best itinerary for another query.
    fn best(&self, query: Query) -> Option<Vec<AnswerLeg>> {
        solve(self.timetable, &query)
            .map(|journey| AnswerLeg::from_journey(self.timetable, &journey))
    }

    /// Answers that have the right itinerary, but never save it, overwrite it or malform it.
    fn misrecorded(&mut self, gold: &Journey) {
        let Prompts {
            tools,
            arguments: keys,
            ..
        } = self.words;
        let legs = AnswerLeg::from_journey(self.timetable, gold);
        let objects: Value = legs.iter().map(|leg| leg.to_json(self.words)).collect();
        let right = self.save(legs.clone());
        let impossible = Answer::Impossible.to_reply(self.words);
        let mut incomplete = objects.clone();
        incomplete[0] = json!({&keys.trip: legs[0].trip, &keys.from: legs[0].from});
        self.made.extend([
            (
                "the trip is looked up but not saved",
                vec![call(&tools.trip.name, json!({&keys.trip: legs[0].trip}))],
            ),
            (
                "the call is written as text",
                vec![say(&format!("{}({objects})", tools.save.name))],
            ),
            (
                "a possible request is called impossible",
                vec![impossible.clone()],
            ),
            (
                "the right answer is withdrawn as impossible",
                vec![right.clone(), impossible],
            ),
            (
                "the right answer is overwritten",
                vec![right, self.save(vec![AnswerLeg::default()])],
            ),
            (
                "the legs are a string of JSON",
                vec![call(
                    &tools.save.name,
                    json!({&keys.legs: objects.to_string()}),
                )],
            ),
            (
                "a leg lacks a field",
                vec![call(&tools.save.name, json!({&keys.legs: incomplete}))],
            ),
        ]);
        let other_shape = if self.words.is_flat {
            json!({&keys.legs: objects})
        } else {
            objects[0].clone()
        };
        self.made.push((
            "a leg's fields are at the wrong level",
            vec![call(&tools.save.name, other_shape)],
        ));
        self.add("there are no legs", Some(Vec::new()));
    }

    fn misfiled(&mut self, gold: &Journey) {
        let timetable = self.timetable;
        let mut vary = |kind, change: &dyn Fn(&mut AnswerLeg)| {
            self.vary(kind, gold, 0, |leg| {
                change(leg);
                Some(())
            });
        };
        let line = timetable.trips[gold.legs[0].trip].line;
        let origin = gold.legs[0].ends(timetable)[0].station;
        vary("the arrival copies the departure", &|leg| {
            leg.to = leg.from.clone()
        });
        vary("the departure copies the arrival", &|leg| {
            leg.from = leg.to.clone()
        });
        vary("the stops are swapped", &|leg| {
            std::mem::swap(&mut leg.from, &mut leg.to)
        });
        vary("the trip is invented", &|leg| {
            leg.trip = Timetable::trip_id(timetable.trips.len())
        });
        vary("a stop is invented", &|leg| {
            leg.to = Timetable::station_id(timetable.stations.len())
        });
        vary("a line stands for the trip", &|leg| {
            leg.trip = timetable.lines[line].name.clone()
        });
        vary("a name stands for a stop's id", &|leg| {
            leg.from = timetable.stations[origin].name.clone()
        });
    }

    fn misplaced(&mut self, gold: &Journey) {
        let timetable = self.timetable;
        let end = gold.legs.len() - 1;
        // The stop `by` places along from a leg's end, unless it is the same station.
        let beside = |leg: Leg, at: usize, by: isize| {
            let calls = &timetable.trips[leg.trip].calls;
            let station = calls.get(at.checked_add_signed(by)?)?.station;
            (station != calls[at].station).then(|| Timetable::station_id(station))
        };
        let first = gold.legs[0];
        let last = gold.legs[end];
        for (kind, by) in [("it starts a stop early", -1), ("it starts a stop late", 1)] {
            self.vary(kind, gold, 0, |leg| {
                beside(first, first.on, by).map(|station| leg.from = station)
            });
        }
        for (kind, by) in [("it ends a stop early", -1), ("it ends a stop late", 1)] {
            self.vary(kind, gold, end, |leg| {
                beside(last, last.off, by).map(|station| leg.to = station)
            });
        }
        if end > 0 {
            self.vary("the change is between two stations", gold, end, |leg| {
                beside(last, last.on, 1).map(|station| leg.from = station)
            });
        }
        let [from, to] = first.ends(timetable).map(|call| call.station);
        let trip_calling_at = |order: &[usize]| {
            let calls = |trip: &super::timetable::Trip| {
                trip.calls
                    .iter()
                    .map(|call| call.station)
                    .filter(|at| [from, to].contains(at))
                    .collect::<Vec<_>>()
            };
            timetable
                .trips
                .iter()
                .position(|trip| calls(trip) == order)
                .map(Timetable::trip_id)
        };
        self.vary("the trip runs the other way", gold, 0, |leg| {
            trip_calling_at(&[to, from]).map(|trip| leg.trip = trip)
        });
        self.vary("the trip misses the stops", gold, 0, |leg| {
            trip_calling_at(&[]).map(|trip| leg.trip = trip)
        });
    }

    /// Wrong answers that take the journey just after or just before the best one.
    /// `gold` is the shortest of its ties, so neither of these can tie with it.
    fn mistimed(&mut self, gold: &Journey) {
        let open = Query {
            depart_after: None,
            arrive_by: None,
            ..self.query.clone()
        };
        let next = self.best(Query {
            objective: Objective::EarliestArrival,
            depart_after: Some(gold.depart.plus(1)),
            ..open.clone()
        });
        let previous = self.best(Query {
            objective: Objective::LatestDeparture,
            arrive_by: Some(gold.arrive.plus(-1)),
            ..open
        });
        let [too_late, too_early] = match self.query.objective {
            Objective::EarliestArrival => [
                "it arrives later than the best",
                "it leaves before the traveller can",
            ],
            Objective::LatestDeparture => [
                "it arrives after the deadline",
                "it leaves earlier than the best",
            ],
        };
        self.add(too_late, next);
        self.add(too_early, previous);
    }

    fn misjoined(&mut self, gold: &Journey) {
        let timetable = self.timetable;
        let legs = AnswerLeg::from_journey(self.timetable, gold);
        self.add(
            "a leg is repeated",
            Some([&legs[..], &legs[legs.len() - 1..]].concat()),
        );
        match gold.legs[..] {
            [leg] if self.query.max_changes == 0 && leg.off > leg.on + 1 => {
                let halves = [
                    Leg {
                        off: leg.on + 1,
                        ..leg
                    },
                    Leg {
                        on: leg.on + 1,
                        ..leg
                    },
                ];
                self.add(
                    "it has a change too many",
                    Some(
                        halves
                            .map(|half| AnswerLeg::from_leg(timetable, half))
                            .into(),
                    ),
                );
            }
            [first, _] => {
                self.add("the last leg is missing", Some(legs[..1].to_vec()));
                self.add("the first leg is missing", Some(legs[1..].to_vec()));
                self.add(
                    "the legs are in the wrong order",
                    Some(legs.iter().rev().cloned().collect()),
                );
                // Arriving sooner than the best journey, it cannot have waited for the first leg.
                let onward = Query {
                    from: first.ends(timetable)[1].station,
                    objective: Objective::LatestDeparture,
                    depart_after: None,
                    arrive_by: Some(gold.arrive.plus(-1)),
                    max_changes: 0,
                    ..self.query.clone()
                };
                self.add(
                    "the connection has already left",
                    self.best(onward)
                        .map(|onward| [&legs[..1], &onward].concat()),
                );
            }
            _ => {}
        }
    }

    /// Itineraries for a request that has none.
    fn impossible_itineraries(&mut self) {
        let query = self.query.clone();
        let (kind, relaxed) = match query.lines {
            Some(_) => (
                "it uses a forbidden line",
                Query {
                    lines: None,
                    max_changes: 1,
                    ..query
                },
            ),
            None => (
                "it is outside the hours asked for",
                Query {
                    depart_after: None,
                    arrive_by: None,
                    ..query
                },
            ),
        };
        let legs = self.best(relaxed);
        let retracted = vec![
            Answer::Impossible.to_reply(self.words),
            self.save(legs.clone().unwrap_or(vec![AnswerLeg::default()])),
        ];
        self.made
            .push(("the right report is overwritten", retracted));
        self.add(kind, legs);
        self.add("an empty itinerary stands for impossible", Some(Vec::new()));
    }
}
