//! One request, before it is given a shape.

use edgeval_models::random::Random;
use serde_json::{Value, json};

use super::words::{Domain, Field};

/// The cycles of the factors are coprime with each other and with the ten domains, so that over
/// enough requests each meets every other.
const ITEM_COUNTS: [usize; 7] = [2, 1, 3, 2, 1, 4, 3];
const LOOK_ALIKE: [bool; 3] = [true, true, false];

pub struct Column<'a> {
    pub field: &'a Field,
    pub schema: Value,
    pub required: bool,
    /// For each item; `None` where the request leaves it out.
    pub values: Vec<Option<Value>>,
}

pub struct Content<'a> {
    pub domain: &'a Domain,
    pub header: String,
    pub items: usize,
    pub columns: Vec<Column<'a>>,
    pub prompt: String,
    /// The levels of the factors, for anyone who wants to split the results by them.
    pub factors: Value,
}

pub fn text_schema(field: &Field) -> Value {
    json!({"type": "string", "description": field.description})
}

/// `count` different numbers below `bound`, so that no right value equals another by chance.
fn distinct(count: usize, bound: usize, random: &mut Random) -> Vec<usize> {
    let mut left: Vec<usize> = (0..bound).collect();
    (0..count)
        .map(|_| left.swap_remove(random.below(left.len())))
        .collect()
}

fn text_column<'a>(
    field: &'a Field,
    pool: &[String],
    picks: impl Iterator<Item = usize>,
) -> Column<'a> {
    Column {
        field,
        schema: text_schema(field),
        required: true,
        values: picks.map(|at| Some(json!(pool[at]))).collect(),
    }
}

fn drawn_column<'a>(field: &'a Field, items: usize, random: &mut Random) -> Column<'a> {
    text_column(
        field,
        &field.values,
        distinct(items, field.values.len(), random).into_iter(),
    )
}

impl<'a> Content<'a> {
    pub fn draw(domains: &'a [Domain], index: usize, random: &mut Random) -> Self {
        let domain = &domains[index % domains.len()];
        let items = ITEM_COUNTS[index % ITEM_COUNTS.len()];
        let look_alike = LOOK_ALIKE[index % LOOK_ALIKE.len()];
        let has_enum = random.below(2) == 0;
        let has_optional = random.below(2) == 0;

        let mut pairs = distinct(2 * items, domain.pair_values.len(), random);
        if domain.ordered {
            pairs.sort_unstable();
        }
        let half = |field, side| {
            text_column(
                field,
                &domain.pair_values,
                pairs.iter().copied().skip(side).step_by(2),
            )
        };
        let second = if look_alike {
            half(&domain.second, 1)
        } else {
            drawn_column(&domain.other, items, random)
        };
        let count = &domain.count;
        let choice = &domain.choice;
        let counts = distinct(items, count.most - count.least + 1, random)
            .into_iter()
            .map(|at| Some(json!(count.least + at)));
        let schema = json!({"type": "integer", "description": count.description});
        let mut columns = vec![
            half(&domain.first, 0),
            second,
            Column {
                field: count,
                schema,
                required: true,
                values: counts.collect(),
            },
        ];
        if has_enum {
            let mut column = text_column(
                choice,
                &choice.values,
                (0..items).map(|_| random.below(choice.values.len())),
            );
            column.schema["enum"] = json!(choice.values);
            columns.push(column);
        }
        if has_optional {
            let mut column = Column {
                required: false,
                ..drawn_column(&domain.optional, items, random)
            };
            for value in &mut column.values {
                if random.below(2) == 0 {
                    *value = None;
                }
            }
            columns.push(column);
        }

        let header = random
            .pick(&domain.header.values)
            .cloned()
            .unwrap_or_default();
        let mut prompt = random
            .pick(&domain.intros)
            .map_or(String::new(), |intro| intro.replace("{}", &header));
        for item in 0..items {
            let phrase = |column: &Column| {
                let value = column.values[item].as_ref()?;
                Some(column.field.phrase.replace(
                    "{}",
                    &value.as_str().map_or(value.to_string(), str::to_owned),
                ))
            };
            prompt += &format!(
                "\n{}. {}",
                item + 1,
                columns
                    .iter()
                    .filter_map(phrase)
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        let factors = json!({
            "domain": domain.id,
            "items": items,
            "look_alike": look_alike,
            "enum": has_enum,
            "optional": has_optional,
        });
        Self {
            domain,
            header,
            items,
            columns,
            prompt,
            factors,
        }
    }
}
