//! An inverted index of an array's items, to find the ones that an expected item may be.
//!
//! A feature is the hash of one plain value and of the keys that lead to it. Values that
//! [`ExpectedValue::accepts`] takes for equal have equal features.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::align::Pairs;
use super::value::{ExpectedValue, loosely};

type Feature = u64;

/// The feature that every item has.
const ANY_ITEM: Feature = 0;
/// A rough match measures at most this many items for each expected one.
const MAX_TRIES: usize = 16;

pub struct ItemIndex<'a> {
    items: &'a [Value],
    /// The items that have each feature, in order.
    by_feature: HashMap<Feature, VecDeque<usize>>,
}

fn hash(parts: impl Hash) -> Feature {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// Null has no feature, since it stands for a field that is left out.
fn add_features(value: &Value, keys: Feature, features: &mut Vec<Feature>) {
    match value {
        Value::Null => {}
        Value::Bool(flag) => features.push(hash((keys, flag))),
        // Adding zero turns -0 into 0.
        Value::Number(number) => {
            features.push(hash((keys, number.as_f64().map(|it| (it + 0.0).to_bits()))))
        }
        Value::String(text) => features.push(hash((keys, loosely(text)))),
        Value::Array(items) => items
            .iter()
            .for_each(|item| add_features(item, keys, features)),
        Value::Object(entries) => {
            for (key, value) in entries.iter() {
                add_features(value, hash((keys, key)), features);
            }
        }
    }
}

/// The features that every accepted value has. Says whether it can have no others.
fn add_expected_features(
    expected: &ExpectedValue,
    keys: Feature,
    features: &mut Vec<Feature>,
) -> bool {
    let mut is_complete = true;
    match expected {
        ExpectedValue::Is(_) if expected.predicate().is_some() => is_complete = false,
        ExpectedValue::Is(value) => add_features(value, keys, features),
        ExpectedValue::Like(text) => features.push(hash((keys, loosely(text)))),
        ExpectedValue::Array { items, .. } => {
            for item in items {
                is_complete &= add_expected_features(item, keys, features);
            }
        }
        ExpectedValue::Object(fields) => {
            for (key, field) in fields {
                is_complete &= add_expected_features(field, hash((keys, key)), features);
            }
        }
        ExpectedValue::Any | ExpectedValue::AnyOf(_) | ExpectedValue::Optional(_) => {
            is_complete = false
        }
    }
    is_complete
}

/// One feature for all of an item's, in any order.
fn whole(features: &[Feature]) -> Feature {
    hash(
        features
            .iter()
            .fold(0, |sum: Feature, feature| sum.wrapping_add(*feature)),
    )
}

/// The pairs so far, and the items that are still free.
struct Matching {
    item_of: Vec<Option<usize>>,
    owner_of: Vec<Option<usize>>,
    free: HashMap<Feature, VecDeque<usize>>,
}

impl Matching {
    fn pair(&mut self, expected: usize, item: usize) {
        self.item_of[expected] = Some(item);
        self.owner_of[item] = Some(expected);
    }

    /// The free items with a feature. Those that have been taken are dropped as they come to the
    /// front.
    fn free_with(&mut self, feature: Feature) -> impl Iterator<Item = usize> {
        let is_free = |item: &usize| self.owner_of[*item].is_none();
        let items = self.free.entry(feature).or_default();
        while items.front().is_some_and(|item| !is_free(item)) {
            items.pop_front();
        }
        items.iter().copied().filter(is_free)
    }

    fn pairs(&self) -> Pairs {
        self.item_of
            .iter()
            .enumerate()
            .filter_map(|(expected, item)| Some((expected, (*item)?)))
            .collect()
    }
}

impl<'a> ItemIndex<'a> {
    pub fn new(items: &'a [Value]) -> Self {
        let mut by_feature: HashMap<Feature, VecDeque<usize>> = HashMap::new();
        for (index, item) in items.iter().enumerate() {
            let mut features = Vec::new();
            add_features(item, ANY_ITEM, &mut features);
            features.extend([whole(&features), ANY_ITEM]);
            features.sort_unstable();
            features.dedup();
            for feature in features {
                by_feature.entry(feature).or_default().push_back(index);
            }
        }
        Self { items, by_feature }
    }

    fn count(&self, feature: &Feature) -> usize {
        self.by_feature.get(feature).map_or(0, VecDeque::len)
    }

    fn empty_matching(&self, expected: &[ExpectedValue]) -> Matching {
        Matching {
            item_of: vec![None; expected.len()],
            owner_of: vec![None; self.items.len()],
            free: self.by_feature.clone(),
        }
    }

    /// Features of which an accepted item has at least one, as rare as can be.
    fn probes(&self, expected: &ExpectedValue) -> Vec<Feature> {
        let probe = |option: &ExpectedValue| {
            let mut features = Vec::new();
            if add_expected_features(option, ANY_ITEM, &mut features) {
                return whole(&features);
            }
            features
                .into_iter()
                .min_by_key(|feature| self.count(feature))
                .unwrap_or(ANY_ITEM)
        };
        if expected.accepts(&Value::Null) {
            vec![ANY_ITEM]
        } else {
            expected.options().into_iter().map(probe).collect()
        }
    }

    /// An accepted item of its own for each expected one, if there is a way.
    pub fn match_all(&self, expected: &[ExpectedValue]) -> Option<Pairs> {
        let mut matching = self.empty_matching(expected);
        for start in 0..expected.len() {
            self.augment(start, expected, &mut matching)?;
        }
        Some(matching.pairs())
    }

    /// Finds `start` an item, moving others to other items if need be: a breadth-first augmenting
    /// path.
    fn augment(
        &self,
        start: usize,
        expected: &[ExpectedValue],
        matching: &mut Matching,
    ) -> Option<()> {
        let mut queue = VecDeque::from([start]);
        let mut claimant_of: HashMap<usize, usize> = HashMap::new();
        let mut unclaimed: HashMap<Feature, VecDeque<usize>> = HashMap::new();
        while let Some(seeker) = queue.pop_front() {
            let fits = |item: &usize| expected[seeker].accepts(&self.items[*item]);
            let probes = self.probes(&expected[seeker]);
            if let Some(free) = probes
                .iter()
                .find_map(|probe| matching.free_with(*probe).find(fits))
            {
                // Each on the path takes its new item, and leaves its old one to the one before.
                let mut next = Some((seeker, free));
                while let Some((taker, item)) = next {
                    next = matching.item_of[taker].map(|left| (claimant_of[&left], left));
                    matching.pair(taker, item);
                }
                return Some(());
            }
            for probe in probes {
                let with_probe = || self.by_feature.get(&probe).cloned().unwrap_or_default();
                unclaimed
                    .entry(probe)
                    .or_insert_with(with_probe)
                    .retain(|item| {
                        let Some(owner) = matching.owner_of[*item] else {
                            return false;
                        };
                        if !claimant_of.contains_key(item) && fits(item) {
                            claimant_of.insert(*item, seeker);
                            queue.push_back(owner);
                        }
                        !claimant_of.contains_key(item)
                    });
            }
        }
        None
    }

    /// Pairs equal items, then those that share a rare value, then the rest in order.
    pub fn match_roughly(
        &self,
        expected: &[ExpectedValue],
        mut cost: impl FnMut(usize, usize) -> usize,
    ) -> Pairs {
        let mut matching = self.empty_matching(expected);
        for (index, one) in expected.iter().enumerate() {
            let is_equal = |probe| {
                matching
                    .free_with(probe)
                    .take(MAX_TRIES)
                    .find(|item| cost(index, *item) == 0)
            };
            if let Some(item) = self.probes(one).into_iter().find_map(is_equal) {
                matching.pair(index, item);
            }
        }
        for (index, one) in expected.iter().enumerate() {
            if matching.item_of[index].is_some() {
                continue;
            }
            let mut features = Vec::new();
            add_expected_features(one, ANY_ITEM, &mut features);
            features.retain(|feature| (1..=MAX_TRIES).contains(&self.count(feature)));
            features.sort_by_key(|feature| self.count(feature));
            let mut candidates = Vec::new();
            for feature in features.into_iter().take(MAX_TRIES) {
                candidates.extend(matching.free_with(feature));
            }
            candidates.truncate(MAX_TRIES);
            if let Some(item) = candidates.into_iter().min_by_key(|item| cost(index, *item)) {
                matching.pair(index, item);
            }
        }
        for index in 0..expected.len() {
            let next_free = matching.free_with(ANY_ITEM).next();
            if let (None, Some(item)) = (matching.item_of[index], next_free) {
                matching.pair(index, item);
            }
        }
        matching.pairs()
    }
}
