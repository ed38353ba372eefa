//! The walk through an array: its count and order, and then each item.

use std::collections::HashSet;

use serde_json::Value;

use super::{Site, Walk};
use crate::types::expected::Alignment;
use crate::types::{Class, ExpectedValue};

impl Walk<'_> {
    pub(super) fn array(&mut self, site: Site, written: &[Value]) -> Value {
        let mut mended = Vec::new();
        for (index, (at, expected)) in self.align(site, written).into_iter().enumerate() {
            let location = &site.location.item(index, at);
            let node = site.node.at_index(index);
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

    /// Notes a wrong count or order. Gives each item's index and what is expected of it, in the
    /// right order.
    fn align<'a>(
        &mut self,
        site: Site<'a>,
        written: &[Value],
    ) -> Vec<(usize, Option<&'a ExpectedValue>)> {
        let Some(ExpectedValue::Array { items, ordered }) = site.expected else {
            let any = site
                .expected
                .filter(|expected| **expected == ExpectedValue::Any);
            return (0..written.len()).map(|at| (at, any)).collect();
        };
        let alignment = Alignment::new(items, *ordered, written);
        if items.len() != written.len() {
            let detail = if written.len() < items.len() {
                "has too few items"
            } else {
                "has too many items"
            };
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
            .map(|&(item, at)| (at, Some(&items[item])))
            .collect();
        order.extend(
            (0..written.len())
                .filter(|at| !paired.contains(at))
                .map(|at| (at, None)),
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
            order.sort_by_key(|(at, _)| *at);
        }
        order
    }
}
