//! Temperature, and the two ways in which a Jetson slows itself down.

use super::{Board, number, text};

impl Board {
    /// The hottest zone. One that is powered off fails to read, or gives -256.
    pub(super) fn celsius(&self) -> Option<f64> {
        let zones = self.entries("sys/class/thermal", "thermal_zone");
        let temperatures = zones
            .iter()
            .filter_map(|zone| number(&zone.join("temp")))
            .map(|thousandths| thousandths / 1000.0);
        temperatures
            .filter(|celsius| *celsius > -100.0)
            .reduce(f64::max)
    }

    /// Whether heat is holding a clock down now. A spinning fan is no throttling.
    pub(super) fn clocks_are_capped(&self) -> Option<bool> {
        let slows = |kind: String| {
            ["cpufreq", "devfreq", "throttle"]
                .iter()
                .any(|sign| kind.contains(sign))
        };
        let devices = self.entries("sys/class/thermal", "cooling_device");
        let states = devices
            .iter()
            .filter(|device| text(&device.join("type")).is_some_and(slows))
            .filter_map(|device| number(&device.join("cur_state")));
        states.reduce(f64::max).map(|state| state > 0.0)
    }

    /// How often since boot a current spike has made the hardware cut its clocks.
    pub(super) fn overcurrent_events(&self) -> Option<f64> {
        let chips = self.entries("sys/class/hwmon", "hwmon");
        let counters = chips
            .iter()
            .flat_map(|chip| (1..=3).map(move |alarm| chip.join(format!("oc{alarm}_event_cnt"))));
        counters
            .filter_map(|counter| number(&counter))
            .reduce(|a, b| a + b)
    }
}
