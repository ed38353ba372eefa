//! The walk through an array: its count and order, and then each item.

use std::collections::HashSet;

use serde_json::Value;

use super::{Site, Walk};
use crate::types::expected::Alignment;
use crate::types::{Class, ExpectedValue};

/// One written item.
struct Item<'a> {
    /// Its index as written.
    at: usize,
    /// The expected item that it stands for, with the index of that.
    expected: Option<(usize, &'a ExpectedValue)>,
}

impl Walk<'_> {
    pub(super) fn array(&mut self, site: Site, written: &[Value]) -> Value {
        let mut mended = Vec::new();
        for (index, Item { at, expected }) in self.align(site, written).into_iter().enumerate() {
            let location = &site.location.item(index, at);
            // A tuple's item keeps its type when one before it is left out.
            let place = expected.map_or(index, |(place, _)| place);
            let node = site.node.at_index(place);
            let expected = expected.map(|(_, expected)| expected);
            let item = Site {
                node,
                expected,
                location,
                ..site
            };
            mended.push(self.value(item, &written[at]));
        }
        mended.into()
    }

    /// Notes a wrong count or order. Gives the items in the right order.
    fn align<'a>(&mut self, site: Site<'a>, written: &[Value]) -> Vec<Item<'a>> {
        let Some(ExpectedValue::Array { items, ordered }) = site.expected else {
            let any = site
                .expected
                .filter(|expected| **expected == ExpectedValue::Any);
            return (0..written.len())
                .map(|at| Item {
                    at,
                    expected: any.map(|any| (at, any)),
                })
                .collect();
        };
        let alignment = Alignment::new(items, *ordered, written);
        if items.len() != written.len() {
            let detail = if written.len() < items.len() {
                "has too few items"
            } else {
                "has too many items"
            };
            if !site.node.tuple().is_empty() {
                self.shifted_tuples.insert(site.location.at.clone());
            }
            self.note(
                site.location,
                Class::WrongCount,
                detail,
                Some(&written.into()),
                site.expected,
            );
        }
        let paired: HashSet<usize> = alignment.pairs.iter().map(|&(_, at)| at).collect();
        let mut order: Vec<_> = alignment
            .pairs
            .iter()
            .map(|&(item, at)| Item {
                at,
                expected: Some((item, &items[item])),
            })
            .collect();
        order.extend(
            (0..written.len())
                .filter(|at| !paired.contains(at))
                .map(|at| Item { at, expected: None }),
        );
        if alignment.is_disordered {
            self.note(
                site.location,
                Class::WrongOrder,
                "has its items in the wrong order",
                None,
                None,
            );
        } else {
            order.sort_by_key(|item| item.at);
        }
        order
    }
}
