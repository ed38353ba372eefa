//! Samples a board's sensors while a sweep runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Board;
use super::power::Supply;

const PERIOD: Duration = Duration::from_millis(100);
/// Heat changes slowly, so it is read at only one sample in this many.
const SAMPLES_PER_THERMAL: u32 = 10;

/// The state of the board during a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Conditions {
    /// The board's model.
    pub board: Option<String>,
    /// Its release of Jetson Linux.
    pub l4t: Option<String>,
    /// Every mode seen, in order.
    pub power_modes: Vec<String>,
    /// The highest temperature seen.
    pub highest_celsius: Option<f64>,
    /// How often the board drew too much current.
    pub overcurrent_events: Option<u64>,
    /// Whether heat capped a clock, or the current spiked, at any time.
    pub throttled: Option<bool>,
}

struct Readings {
    board: Board,
    supply: Supply,
    /// When power was last read, and what it was.
    last: Option<(Instant, f64)>,
    joules: f64,
    events_before: Option<f64>,
    conditions: Conditions,
}

impl Readings {
    fn new(board: Board) -> Self {
        let about = board.describe();
        let conditions = Conditions {
            board: about.model,
            l4t: about.l4t,
            ..Conditions::default()
        };
        Self {
            supply: board.supply(),
            last: None,
            joules: 0.0,
            events_before: board.overcurrent_events(),
            conditions,
            board,
        }
    }

    /// Adds the energy since the last good reading, taking power to change evenly in between.
    fn sample_power(&mut self, now: Instant) {
        let Some(watts) = self.supply.watts() else {
            return;
        };
        if let Some((then, before)) = self.last.replace((now, watts)) {
            self.joules += (before + watts) / 2.0 * (now - then).as_secs_f64();
        }
    }

    fn sample_conditions(&mut self) {
        let board = &self.board;
        let seen = &mut self.conditions;
        seen.power_modes.extend(board.power_mode());
        seen.power_modes.dedup();
        seen.highest_celsius = seen
            .highest_celsius
            .into_iter()
            .chain(board.celsius())
            .reduce(f64::max);
        seen.overcurrent_events = board
            .overcurrent_events()
            .zip(self.events_before)
            .map(|(now, before)| (now - before) as u64);
        seen.throttled = seen
            .throttled
            .max(board.clocks_are_capped())
            .max(seen.overcurrent_events.map(|events| events > 0));
    }
}

/// Sampling stops when this is dropped.
pub struct Meter(Arc<Mutex<Readings>>);

fn lock(readings: &Mutex<Readings>) -> MutexGuard<'_, Readings> {
    readings.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Meter {
    /// Starts to measure.
    pub fn start(board: Board) -> Self {
        let mut readings = Readings::new(board);
        readings.sample_power(Instant::now());
        let readings = Arc::new(Mutex::new(readings));
        let shared = Arc::downgrade(&readings);
        std::thread::spawn(move || {
            for sample in (0..SAMPLES_PER_THERMAL).cycle() {
                let Some(readings) = shared.upgrade() else {
                    return;
                };
                lock(&readings).sample_power(Instant::now());
                if sample == 0 {
                    lock(&readings).sample_conditions();
                }
                std::thread::sleep(PERIOD);
            }
        });
        Self(readings)
    }

    /// The whole module's energy since the start, idle draw included.
    pub fn joules(&self) -> Option<f64> {
        let mut readings = lock(&self.0);
        readings.sample_power(Instant::now());
        readings.last.map(|_| readings.joules)
    }

    /// What has been seen since the start.
    pub fn conditions(&self) -> Conditions {
        let mut readings = lock(&self.0);
        readings.sample_conditions();
        readings.conditions.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn energy_is_the_area_under_the_power_readings() {
        let root = tempfile::tempdir().unwrap();
        let chip = root.path().join("sys/class/hwmon/hwmon1");
        std::fs::create_dir_all(&chip).unwrap();
        let set = |file: &str, value: &str| std::fs::write(chip.join(file), value).unwrap();
        for (file, value) in [
            ("name", "ina3221"),
            ("in1_label", "VDD_IN"),
            ("in1_input", "5000"),
        ] {
            set(file, value);
        }
        let mut readings = Readings::new(Board::at(root.path().into()));
        let start = Instant::now();
        // 5 W, then 15 W two seconds later, a failed read, and 15 W again at five seconds.
        for (seconds, milliamps) in [(0, "1000"), (2, "3000"), (3, ""), (5, "3000")] {
            set("curr1_input", milliamps);
            readings.sample_power(start + Duration::from_secs(seconds));
        }
        assert_eq!(readings.joules, 20.0 + 45.0);
    }
}
