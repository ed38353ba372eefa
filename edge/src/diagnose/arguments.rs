//! Checks one call's arguments against its schema and, where they are known, the acceptable values.
//!
//! The walk mends each misfiling as it notes it, and goes on in the mended value. So one mistake
//! is one finding, and hides no other.

use std::collections::BTreeMap;

use edgeval_models::chat::Tool;
use serde_json::{Map, Value};

use super::finding::{Class, Finding, MOST_FINDINGS, Place};
use super::grounding::{Context, is_code, is_id_field};
use super::reshape::{Regrouping, relayer};
use super::schema::{self, excludes, required};
use super::want::{Alignment, NOTHING, Want};

/// Layers that one value may have too many or too few.
const MOST_LAYERS: usize = 4;

pub struct Checked {
    pub findings: Vec<Finding>,
    /// The arguments with their misfilings put right, and all else as written.
    pub mended: Value,
    /// Whether they break the schema just as the task's own answer does, which is no fault of the model's.
    pub excused: bool,
}

struct Walk<'a> {
    tool: &'a Tool,
    context: &'a Context,
    findings: Vec<Finding>,
    /// The places that hold, to the letter, a value that the task gives as right.
    endorsed: Vec<String>,
}

/// A value's surroundings. `want` is `None` where the right value is not known.
#[derive(Clone, Copy)]
struct Slot<'a> {
    schema: &'a Value,
    want: Option<&'a Want>,
    place: &'a Place,
    is_id: bool,
}

/// `plain` is the tool's schema from [`schema::plain`].
pub fn check(tool: &Tool, plain: &Value, want: Option<&Want>, written: &Value, context: &Context) -> Checked {
    let mut walk = Walk { tool, context, findings: Vec::new(), endorsed: Vec::new() };
    let mended = walk.value(Slot { schema: plain, want, place: &Place::root(), is_id: false }, written);
    let (mut findings, mut excused) = (walk.findings, false);
    findings.truncate(MOST_FINDINGS);
    for violation in schema::violations(tool, &mended) {
        match findings.iter_mut().find(|known| known.case.at == violation.case.at) {
            None if walk.endorsed.contains(&violation.case.at) => excused = true,
            None => findings.push(violation),
            Some(known) if matches!(known.class, Class::WrongValue | Class::Ungrounded) => {
                (known.class, known.detail, known.case.keyword) =
                    (violation.class, violation.detail, violation.case.keyword);
            }
            Some(known) if known.class == violation.class && known.case.keyword.is_none() => {
                known.case.keyword = violation.case.keyword;
            }
            Some(_) => {}
        }
    }
    let mut checked = Checked { findings, mended, excused };
    checked.forget_moved(written);
    checked
}

impl Checked {
    /// Drops each pointer that does not lead to its value in the arguments as they were written.
    pub fn forget_moved(&mut self, written: &Value) {
        for case in self.findings.iter_mut().map(|finding| &mut finding.case) {
            case.pointer.take_if(|pointer| written.pointer(pointer) != case.written.as_ref());
        }
    }
}

/// Whether two fields are unlikely to hold this by chance.
fn is_distinctive(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::Number(number) => !matches!(number.as_f64(), Some(0.0 | 1.0)),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}

impl Walk<'_> {
    fn note(&mut self, place: &Place, class: Class, detail: &str, written: Option<&Value>, want: Option<&Want>) {
        let mut finding = place.finding(class, detail, written);
        finding.case.expected = want.filter(|want| !want.options().is_empty()).map(Want::to_json);
        finding.case.unwanted = written.is_some() && want == Some(&NOTHING);
        self.findings.push(finding);
    }

    fn value(&mut self, slot: Slot, written: &Value) -> Value {
        if self.findings.len() >= MOST_FINDINGS {
            return written.clone();
        }
        let narrowed = schema::narrow(self.tool, slot.schema, written);
        let slot = Slot { schema: narrowed.as_ref().unwrap_or(slot.schema), ..slot };
        let Slot { schema, want, place, .. } = slot;
        let is_right = want.is_some_and(|want| want.accepts(written) && !want.options().contains(&&Want::Any));
        let is_exact = |option: &Want| option.example(&Value::Null).as_ref() == Some(written);
        if is_right && !written.is_object() && want.is_some_and(|want| want.options().into_iter().any(is_exact)) {
            self.endorsed.push(place.at.clone());
        }
        let mut value = written.clone();
        for _ in 0..if is_right { 0 } else { MOST_LAYERS } {
            let Some((class, detail, mended)) = relayer(schema, want, &value) else { break };
            self.note(place, class, detail, None, None);
            if mended == value {
                return value;
            }
            value = mended;
        }
        let Some(want) = want else { return self.inside(slot, &value) };
        let mut options = want.options();
        options.retain(|option| match option {
            Want::Object(_) => value.is_object(),
            Want::Array { .. } => value.is_array(),
            other => **other == Want::Any,
        });
        let least = options.iter().map(|option| option.distance(&value)).min();
        options.retain(|option| Some(option.distance(&value)) == least);
        if options.is_empty() {
            self.compare(slot, &value);
            return value;
        }
        self.closest(slot, &options, &value)
    }

    /// Follows the alternative that gives the fewest findings. Where others give the same ones,
    /// their values are acceptable too.
    fn closest(&mut self, slot: Slot, options: &[&Want], value: &Value) -> Value {
        let start = self.findings.len();
        let mut walk =
            |option| (self.inside(Slot { want: Some(option), ..slot }, value), self.findings.split_off(start));
        let mut walks: Vec<_> = options.iter().map(|option| walk(*option)).collect();
        walks.sort_by_key(|(_, findings)| findings.len());
        let (mended, mut findings) = walks.remove(0);
        for finding in findings.iter_mut().filter(|_| !walks.is_empty()) {
            let twins = walks.iter().flat_map(|(_, others)| others).filter(|other| other.case.at == finding.case.at);
            let all =
                [&*finding].into_iter().chain(twins).filter_map(|one| Want::read(one.case.expected.as_ref()?).ok());
            let widened = Want::any_of(all).to_json();
            finding.case.expected.iter_mut().for_each(|expected| expected.clone_from(&widened));
        }
        self.findings.append(&mut findings);
        mended
    }

    fn inside(&mut self, slot: Slot, value: &Value) -> Value {
        match value {
            Value::Object(entries) => self.object(slot, entries).into(),
            Value::Array(items) => self.array(slot, items),
            _ => {
                self.compare(slot, value);
                value.clone()
            }
        }
    }

    fn compare(&mut self, Slot { want, place, is_id, .. }: Slot, value: &Value) {
        if want.is_some_and(|want| want.accepts(value)) {
            return;
        }
        if (is_id || (want.is_some() && is_code(value))) && self.context.lacks(value) {
            self.note(place, Class::Ungrounded, "is an id seen nowhere in the context", Some(value), want);
        } else if want.is_some() {
            let detail = if want == Some(&NOTHING) { "was not asked for" } else { "has a wrong value" };
            self.note(place, Class::WrongValue, detail, Some(value), want);
        }
    }

    fn object(&mut self, Slot { schema, want, place, .. }: Slot, written: &Map<String, Value>) -> Map<String, Value> {
        let entries = Regrouping { schema, want, place, entries: written.clone(), findings: &mut self.findings }.mend();
        let fields = want.map_or(&[][..], Want::fields);
        let needed = fields.iter().filter(|(_, want)| !want.is_optional()).map(|(name, _)| name.as_str());
        for name in needed.chain(required(schema)).filter(|name| !entries.contains_key(*name)) {
            let place = place.key(name);
            if self.findings.iter().all(|known| known.case.at != place.at) {
                self.note(&place, Class::Missing, "is missing", None, want.map(|want| want.field(name)));
            }
        }

        let is_stranger = |name: &str| excludes(schema, name) && fields.iter().all(|(known, _)| known != name);
        let misfiled = want.map(|want| self.siblings(schema, want, place, &entries, &is_stranger)).unwrap_or_default();
        let mut mended = Map::new();
        for (name, value) in &entries {
            let (own, place) = (&schema["properties"][name], place.key(name));
            let value = if let Some(right) = misfiled.get(name) {
                right.clone()
            } else if is_stranger(name) {
                self.note(&place, Class::UnknownField, "is not in the schema", Some(value), None);
                Some(value.clone())
            } else {
                let want = want.map(|want| want.field(name));
                Some(self.value(Slot { schema: own, want, place: &place, is_id: is_id_field(name, own) }, value))
            };
            mended.extend(value.map(|value| (name.clone(), value)));
        }
        mended
    }

    /// Notes the fields that hold a sibling's value, and gives what each should hold, if anything.
    fn siblings(
        &mut self,
        schema: &Value,
        want: &Want,
        place: &Place,
        entries: &Map<String, Value>,
        is_stranger: &dyn Fn(&str) -> bool,
    ) -> BTreeMap<String, Option<Value>> {
        let known = entries.iter().filter(|(name, _)| !is_stranger(name));
        let (right, wrong): (Vec<_>, Vec<_>) = known.partition(|(name, value)| want.field(name).accepts(value));
        let mut mended = BTreeMap::new();
        for (index, &(name, value)) in wrong.iter().enumerate() {
            if mended.contains_key(name) {
                continue;
            }
            let (own, place) = (want.field(name), place.key(name));
            let partner = wrong[index + 1..].iter().find(|(other, its)| {
                !mended.contains_key(*other) && own.accepts(its) && want.field(other).accepts(value)
            });
            // Of two wrong fields with one value, the later is the copy.
            let source = right.iter().chain(&wrong[..index]).find(|(_, its)| *its == value && is_distinctive(value));
            if let Some(&(other, its)) = partner {
                self.note(&place, Class::Swapped, &format!("is swapped with `{other}`"), Some(value), Some(own));
                mended.extend([(name.clone(), Some(its.clone())), (other.clone(), Some(value.clone()))]);
            } else if let Some((other, _)) = source {
                self.note(&place, Class::CopiedSibling, &format!("copies `{other}`"), Some(value), Some(own));
                // A right value that the model was never shown is not one that it knew.
                let right = own.example(&schema["properties"][name]);
                mended.insert(
                    name.clone(),
                    right.map(|right| if self.context.lacks(&right) { value.clone() } else { right }),
                );
            }
        }
        mended
    }

    fn array(&mut self, slot: Slot, written: &[Value]) -> Value {
        let mut order: Vec<(usize, Option<&Want>)> = Vec::new();
        let mut disordered = false;
        if let Some(Want::Array { items, ordered }) = slot.want {
            let alignment = Alignment::new(items, *ordered, written);
            if items.len() != written.len() {
                let detail = if written.len() < items.len() { "has too few items" } else { "has too many items" };
                self.note(slot.place, Class::WrongCount, detail, Some(&written.into()), slot.want);
            }
            disordered = alignment.disordered;
            if disordered {
                self.note(slot.place, Class::WrongOrder, "has its items in the wrong order", None, None);
            }
            order.extend(alignment.pairs.into_iter().map(|(wanted, at)| (at, Some(&items[wanted]))));
        }
        let unpaired: Vec<usize> = (0..written.len()).filter(|at| order.iter().all(|(used, _)| used != at)).collect();
        order.extend(unpaired.into_iter().map(|at| (at, slot.want.filter(|want| **want == Want::Any))));
        if !disordered {
            order.sort_by_key(|(at, _)| *at);
        }
        let item = |(index, (at, want))| {
            let place = slot.place.item(index, at);
            self.value(Slot { schema: &slot.schema["items"], want, place: &place, ..slot }, &written[at])
        };
        order.into_iter().enumerate().map(item).collect()
    }
}
