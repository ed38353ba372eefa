//! The power monitors that NVIDIA exposes through hwmon.

use std::path::PathBuf;

use super::{Board, number, text};

/// Total power is the sum of the first set of rails here that the board has in full.
/// Its other rails are already included in those, so adding them would count twice.
const TOTALS: [&[&str]; 4] = [
    // AGX Thor's developer kit, carrier board included.
    &["VIN"],
    // Orin NX and Orin Nano.
    &["VDD_IN"],
    // AGX Orin.
    &["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"],
    // Thor on a carrier with no monitor of its own.
    &["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"],
];

#[derive(Clone)]
struct Rail {
    name: String,
    /// Files whose product is microwatts: millivolts and milliamps, or microwatts themselves.
    factors: Vec<PathBuf>,
}

pub struct Supply(Vec<Rail>);

impl Supply {
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|rail| rail.name.clone()).collect()
    }

    pub fn watts(&self) -> Option<f64> {
        if self.0.is_empty() {
            return None;
        }
        let microwatts = self.0.iter().map(|rail| {
            rail.factors
                .iter()
                .map(|file| number(file))
                .product::<Option<f64>>()
        });
        microwatts
            .sum::<Option<f64>>()
            .map(|microwatts| microwatts / 1e6)
    }
}

impl Board {
    fn rails(&self) -> Vec<Rail> {
        let mut rails = Vec::new();
        for chip in self.entries("sys/class/hwmon", "hwmon") {
            match text(&chip.join("name")).as_deref() {
                Some("ina3221") => rails.extend((1..=3).filter_map(|channel| {
                    let factors = vec![
                        chip.join(format!("in{channel}_input")),
                        chip.join(format!("curr{channel}_input")),
                    ];
                    Some(Rail {
                        name: text(&chip.join(format!("in{channel}_label")))?,
                        factors,
                    })
                })),
                Some("ina238") => {
                    let name = text(&chip.join("label")).unwrap_or_else(|| "VIN".into());
                    rails.push(Rail {
                        name,
                        factors: vec![chip.join("power1_input")],
                    });
                }
                _ => {}
            }
        }
        rails
    }

    pub(super) fn supply(&self) -> Supply {
        let rails = self.rails();
        let find = |name: &&str| rails.iter().find(|rail| rail.name == *name).cloned();
        Supply(
            TOTALS
                .iter()
                .find_map(|names| names.iter().map(find).collect())
                .unwrap_or_default(),
        )
    }
}
