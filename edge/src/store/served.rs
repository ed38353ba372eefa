//! The models that have answered to one name at one address.
//!
//! The first keeps the plain key. Each later one has a label in its setups, and so rows of its own.

use anyhow::Result;
use edgeval_models::Origin;
use rusqlite::{Connection, Row, TransactionBehavior, params};
use serde_json::to_string;

use super::Store;

/// One of them. A server's listing and its replies may spell a name differently, so each is
/// compared only with its like.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServedModel {
    /// `None` for the first.
    pub label: Option<String>,
    pub listed: Option<String>,
    pub replied: Option<String>,
}

impl ServedModel {
    pub(super) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            label: Some(row.get("label")?).filter(|label: &String| !label.is_empty()),
            listed: row.get("listed")?,
            replied: row.get("replied")?,
        })
    }

    /// For people.
    pub fn name(&self) -> String {
        match (&self.listed, &self.replied) {
            (Some(listed), Some(replied)) if !listed.starts_with(replied) => {
                format!("{listed}, {replied}")
            }
            (listed, replied) => listed.clone().or(replied.clone()).unwrap_or_default(),
        }
    }

    /// Whether no name that both have differs.
    fn may_be(&self, other: &Self) -> bool {
        let agree = |own: &Option<String>, other: &Option<String>| {
            own.is_none() || other.is_none() || own == other
        };
        agree(&self.listed, &other.listed) && agree(&self.replied, &other.replied)
    }
}

/// The one that answered last comes first.
fn known(connection: &Connection, origin: &str) -> Result<Vec<ServedModel>> {
    let query = "SELECT * FROM served_models WHERE origin = ? ORDER BY seen DESC";
    let mut statement = connection.prepare_cached(query)?;
    let models = statement.query_map([origin], ServedModel::from_row)?;
    Ok(models.collect::<Result<_, _>>()?)
}

/// Finds the known model that has these names, or adds one, and notes that it answered last.
pub(super) fn register(
    connection: &Connection,
    origin: &str,
    seen: &ServedModel,
) -> Result<ServedModel> {
    let known = known(connection, origin)?;
    let mut model = seen.clone();
    if let Some(same) = known.iter().find(|it| it.may_be(seen)) {
        model.label = same.label.clone();
        model.listed = model.listed.or(same.listed.clone());
        model.replied = model.replied.or(same.replied.clone());
    } else if known.is_empty() {
        model.label = None;
    } else {
        let mut label = seen.label.clone().unwrap_or_else(|| seen.name());
        while known.iter().any(|it| it.label.as_ref() == Some(&label)) {
            label.push('+');
        }
        model.label = Some(label);
    }
    if known.first() != Some(&model) {
        let label = model.label.as_deref().unwrap_or_default();
        connection.execute(
            "INSERT OR REPLACE INTO served_models
             VALUES (?, ?, ?, ?, (SELECT coalesce(max(seen), 0) + 1 FROM served_models))",
            params![origin, label, model.listed, model.replied],
        )?;
    }
    Ok(model)
}

impl Store {
    /// The model that answered last under this name and address.
    pub(crate) fn last_served(&self, origin: &Origin) -> Result<Option<ServedModel>> {
        Ok(known(&self.connection, &to_string(origin)?)?
            .into_iter()
            .next())
    }

    /// Notes who answers now, and gives all that is known of that model.
    pub(crate) fn register_served(
        &mut self,
        origin: &Origin,
        seen: &ServedModel,
    ) -> Result<ServedModel> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let model = register(&transaction, &to_string(origin)?, seen)?;
        transaction.commit()?;
        Ok(model)
    }
}
