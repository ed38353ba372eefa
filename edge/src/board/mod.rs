//! What a Jetson says about itself. Each reading is `None` on a machine without that sensor.

mod meter;
mod power;
mod thermal;

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::meter::{Conditions, Meter};

/// The files of a running system.
#[derive(Clone)]
pub struct Board {
    root: PathBuf,
}

/// A board as it is now. What it does not report is `None`.
#[derive(Serialize)]
pub struct Description {
    /// The board's model.
    pub model: Option<String>,
    /// The release of Linux for Tegra, like `36.4.3`.
    pub l4t: Option<String>,
    /// The name of its power mode.
    pub power_mode: Option<String>,
    /// The rails that add up to the module's power.
    pub power_rails: Vec<String>,
    /// The power that it is drawing.
    pub watts: Option<f64>,
    /// Its temperature.
    pub celsius: Option<f64>,
}

fn text(path: &Path) -> Option<String> {
    // Strings of the device tree end in a NUL.
    fs::read_to_string(path).ok().map(|text| {
        text.trim_matches(|character: char| character.is_whitespace() || character == '\0')
            .to_owned()
    })
}

fn number(path: &Path) -> Option<f64> {
    text(path)?.parse::<i64>().ok().map(|number| number as f64)
}

impl Board {
    /// The machine that this runs on.
    pub fn this() -> Self {
        Self::at(edgeval_models::files::system_path(""))
    }

    /// The machine whose system files are under `root`.
    pub fn at(root: PathBuf) -> Self {
        Self { root }
    }

    /// The entries of a folder whose names start with `prefix`.
    fn entries(&self, folder: &str, prefix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let mut paths: Vec<PathBuf> = entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths
    }

    /// From `# R36 (release), REVISION: 4.3, GCID: ...`.
    fn l4t(&self) -> Option<String> {
        let release = text(&self.root.join("etc/nv_tegra_release"))?;
        let major = release.strip_prefix("# R")?.split(' ').next()?;
        Some(format!(
            "{major}.{}",
            release.split_once("REVISION:")?.1.split(',').next()?.trim()
        ))
    }

    /// nvpmodel keeps `pmode:0002`, and names it in a line `< POWER_MODEL ID=2 NAME=MODE_30W >`.
    fn power_mode(&self) -> Option<String> {
        let status = text(&self.root.join("var/lib/nvpmodel/status"))?;
        let id: u32 = status
            .split_whitespace()
            .find_map(|field| field.strip_prefix("pmode:"))?
            .parse()
            .ok()?;
        let modes = text(&self.root.join("etc/nvpmodel.conf")).unwrap_or_default();
        let name =
            modes.lines().find_map(
                |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["<", "POWER_MODEL", own, name, ..] if own == format!("ID={id}") => {
                        name.strip_prefix("NAME=")
                    }
                    _ => None,
                },
            );
        Some(name.map_or_else(|| format!("mode {id}"), str::to_owned))
    }

    /// Reads its sensors.
    pub fn describe(&self) -> Description {
        let rails = self.supply();
        Description {
            model: text(&self.root.join("proc/device-tree/model")),
            l4t: self.l4t(),
            power_mode: self.power_mode(),
            watts: rails.watts(),
            power_rails: rails.names(),
            celsius: self.celsius(),
        }
    }
}
