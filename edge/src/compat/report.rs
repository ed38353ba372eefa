//! `edgeval::report`'s modules as they were released.

pub mod comparison {
    use crate::compat::compare::Comparison;
    use crate::compat::rows::Row;
    use crate::report::{Grid, views};

    pub fn comparison(all: &[Comparison]) -> Grid {
        let rows: Vec<_> = all.iter().map(|one| one.rows.map(Row::current)).collect();
        let current: Vec<_> = all
            .iter()
            .zip(&rows)
            .map(|(one, rows)| one.current(rows))
            .collect();
        views::comparison::comparison(&current)
    }
}

pub mod dry_run {
    use crate::compat::sweep::Count;
    use crate::report::{Grid, views};

    pub fn dry_run(counts: &[Count]) -> Grid {
        let lines = counts.iter().map(|count| (count.current(), None));
        views::dry_run::dry_run(&lines.collect::<Vec<_>>())
    }
}

pub mod errors {
    use crate::compat::tally::{self, Tally};
    pub use crate::report::views::errors::By;
    use crate::report::{Grid, views};

    pub fn errors(tallies: Vec<Tally>, by: By, top: usize) -> Grid {
        views::errors::errors(tally::current(&tallies), by, top)
    }
}

pub mod export {
    use serde_json::Value;

    use crate::compat::store::Stored;
    pub use crate::exchange::jsonl::FORMAT_VERSION;

    pub fn summary(episode: &Stored) -> Value {
        crate::analysis::episode_summary(&episode.current())
    }

    pub fn whole(episode: &Stored) -> Value {
        crate::exchange::jsonl::whole(&episode.current())
    }
}

pub mod html {
    use crate::compat::tally::{self, Tally};
    use crate::report::views::contents::Contents;
    use crate::report::views::html;
    use crate::store::Store;

    pub fn report(store: &Store, tallies: Vec<Tally>) -> anyhow::Result<String> {
        html::report(&Contents::new(store, tally::current(&tallies), None)?)
    }
}

pub mod inspect {
    use std::io::Read;

    use crate::compat::rows::Row;
    pub use crate::exchange::inspect::PARSE_ERROR;
    use crate::report::views::table;
    use crate::store::Store;

    pub struct Log {
        pub file_name: String,
        pub bytes: Vec<u8>,
    }

    pub fn log(store: &Store, row: &Row) -> anyhow::Result<Log> {
        let row = row.current();
        let mut log = crate::exchange::inspect::log(store, &row, &table::record(&row, &[], None))?;
        let mut bytes = Vec::new();
        log.content.read_to_end(&mut bytes)?;
        Ok(Log {
            file_name: log.file_name,
            bytes,
        })
    }
}

pub mod intake {
    pub use crate::report::views::ingested::ingested as intake;
}

pub mod probe {
    pub use crate::report::views::probe::probe;
}

pub mod rows {
    pub use crate::compat::rows::{
        LABELS, Row, brief, describe, fields, identify, label, names, rows,
    };
}

pub mod show {
    pub fn show(episode: &crate::compat::store::Stored) -> String {
        crate::report::views::show::show(&episode.current())
    }
}

pub mod table {
    use crate::compat::tally::{self, Tally};
    use crate::report::{Grid, views};

    pub fn table(tallies: Vec<Tally>, k: Option<u64>) -> Grid {
        views::table::table(tally::current(&tallies), k)
    }
}

pub mod tasks {
    use crate::compat::tally::{self, Tally};
    use crate::report::{Grid, views};

    pub fn tasks(tallies: Vec<Tally>) -> Grid {
        views::tasks::tasks(tally::current(&tallies))
    }
}
