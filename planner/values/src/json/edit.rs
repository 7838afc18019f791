//! Changes to a `jsonb` value.

use super::node::parse_index;
use super::tree::{Jsonb, Member, find};
use crate::{Result, bail, error};

/// What to do at the end of a path.
pub(crate) enum Edit<'a> {
    Delete,
    Set { value: Jsonb<'a>, create: bool },
    Insert { value: Jsonb<'a>, after: bool },
}

impl<'a> Jsonb<'a> {
    /// Merges two objects. Anything else is joined as arrays.
    pub fn concat(self, other: Self) -> Self {
        let into_elements = |value| match value {
            Self::Array(elements) => elements,
            other => vec![other],
        };
        match (self, other) {
            (Self::Object(left), Self::Object(right)) => Self::object(left.into_iter().chain(right).collect()),
            (left, right) => Self::Array(into_elements(left).into_iter().chain(into_elements(right)).collect()),
        }
    }

    /// Removes an object's members by key, or an array's strings.
    pub fn delete_keys(&mut self, keys: &[&str]) -> Result<()> {
        match self {
            Self::Object(members) => members.retain(|(key, _)| !keys.contains(&&**key)),
            Self::Array(elements) => {
                elements.retain(|element| !matches!(element, Self::String(text) if keys.contains(&&**text)));
            }
            _ => bail!(InvalidParameterValue, "cannot delete from scalar"),
        }
        Ok(())
    }

    pub fn delete_index(&mut self, index: i64) -> Result<()> {
        match self {
            Self::Array(elements) => edit_array(elements, index, Edit::Delete),
            Self::Object(_) => bail!(InvalidParameterValue, "cannot delete from object using integer index"),
            _ => bail!(InvalidParameterValue, "cannot delete from scalar"),
        }
        Ok(())
    }

    /// Does nothing if a step before the last leads nowhere.
    pub fn edit(&mut self, path: &[Option<&'a str>], edit: Edit<'a>) -> Result<()> {
        let is_empty = match self {
            Self::Array(elements) => elements.is_empty(),
            Self::Object(members) => members.is_empty(),
            _ if matches!(edit, Edit::Delete) => bail!(InvalidParameterValue, "cannot delete path in scalar"),
            _ => bail!(InvalidParameterValue, "cannot set path in scalar"),
        };
        if is_empty && matches!(edit, Edit::Delete | Edit::Set { create: false, .. }) {
            return Ok(());
        }
        let mut target = self;
        for (position, step) in (1..).zip(path) {
            let step =
                step.ok_or_else(|| error!(NullValueNotAllowed, "path element at position {position} is null"))?;
            let is_last = position == path.len();
            let child = match target {
                Self::Object(members) if is_last => return edit_object(members, step, edit),
                Self::Object(members) => find(members, step).ok().map(|index| &mut members[index].1),
                Self::Array(elements) => {
                    let index = parse_index(step).ok_or_else(|| {
                        error!(
                            InvalidTextRepresentation,
                            "path element at position {position} is not an integer: \"{step}\""
                        )
                    })?;
                    if is_last {
                        edit_array(elements, index, edit);
                        break;
                    }
                    locate(index, elements.len()).ok().map(|index| &mut elements[index])
                }
                _ => None,
            };
            let Some(child) = child else { break };
            target = child;
        }
        Ok(())
    }
}

fn edit_object<'a>(members: &mut Vec<Member<'a>>, key: &'a str, edit: Edit<'a>) -> Result<()> {
    match (find(members, key), edit) {
        (Ok(index), Edit::Delete) => _ = members.remove(index),
        (Ok(index), Edit::Set { value, .. }) => members[index].1 = value,
        (Ok(_), Edit::Insert { .. }) => {
            let error = error!(InvalidParameterValue, "cannot replace existing key");
            return Err(error.with_hint("Try using the function jsonb_set to replace key value."));
        }
        (Err(index), Edit::Set { value, create: true } | Edit::Insert { value, .. }) => {
            members.insert(index, (key.into(), value));
        }
        (Err(_), _) => {}
    }
    Ok(())
}

fn edit_array<'a>(elements: &mut Vec<Jsonb<'a>>, index: i64, edit: Edit<'a>) {
    match (locate(index, elements.len()), edit) {
        (Ok(index), Edit::Delete) => _ = elements.remove(index),
        (Ok(index), Edit::Set { value, .. }) => elements[index] = value,
        (Ok(index), Edit::Insert { value, after }) => elements.insert(index + usize::from(after), value),
        (Err(end), Edit::Set { value, create: true } | Edit::Insert { value, .. }) => elements.insert(end, value),
        (Err(_), _) => {}
    }
}

/// The position of an index that may count from the end, or as an error the end that it lies beyond.
fn locate(index: i64, length: usize) -> Result<usize, usize> {
    match usize::try_from(if index < 0 { index + length as i64 } else { index }) {
        Ok(position) if position < length => Ok(position),
        Ok(_) => Err(length),
        Err(_) => Err(0),
    }
}
