//! Decides whether a message meets all the keys in one `$or` branch of a policy, in one pass over the values they name.
//!
//! Keys under the same array must be met by the same element. Trying every choice of one element from each array would take
//! exponential time, so each value instead reports the sets of keys it can meet: an object joins its members' sets and an
//! array pools its elements'. Five keys make only 32 sets.

use super::{KEYS_MAX, Leaf, Requirement};
use crate::json::{Member, Node, Scalar, Shape};

/// Bit `n` is set if the keys whose positions are the bits of `n` can be met together.
type Outcomes = u32;
const NOTHING_MET: Outcomes = 1;
const RULED_OUT: Outcomes = 0;
const _: () = assert!(1 << KEYS_MAX <= Outcomes::BITS);

/// For each key, what is left of its path here, or `None` if it leads elsewhere.
type Remainders<'p> = [Option<&'p str>; KEYS_MAX];

pub(super) fn meets(leaves: &[Leaf], requirements: &[Requirement], members: &[Member]) -> bool {
    let walk = Walk {
        leaves,
        requirements,
    };
    let paths = std::array::from_fn(|key| {
        requirements
            .get(key)
            .map(|requirement| &*leaves[requirement.leaf].path)
    });
    walk.object(members, &paths) & walk.best(&paths) != 0
}

struct Walk<'p> {
    leaves: &'p [Leaf],
    requirements: &'p [Requirement],
}

impl Walk<'_> {
    /// The outcome in which every key that wants a value, and leads here, is met.
    fn best(&self, paths: &Remainders) -> Outcomes {
        let keys = self
            .requirements
            .iter()
            .enumerate()
            .filter(|(key, requirement)| !requirement.absent && paths[*key].is_some());
        1 << keys.fold(0, |met, (key, _)| met | 1 << key)
    }

    fn object(&self, members: &[Member], paths: &Remainders) -> Outcomes {
        let mut outcomes = NOTHING_MET;
        for (name, node) in members {
            let inner = paths.map(|path| descend(path?, name));
            if inner.iter().any(Option::is_some) {
                outcomes = join(outcomes, self.value(node, &inner));
            }
        }
        outcomes
    }

    fn value(&self, node: &Node, paths: &Remainders) -> Outcomes {
        match node.shape() {
            Shape::Scalar(value) => self.scalar(value, paths),
            Shape::Object(members) => self.object(members, paths),
            Shape::Array(items) if items.is_empty() => NOTHING_MET,
            Shape::Array(items) => {
                let (mut outcomes, best) = (RULED_OUT, self.best(paths));
                for item in items {
                    outcomes |= self.value(item, paths);
                    if outcomes & best != 0 {
                        break;
                    }
                }
                outcomes
            }
        }
    }

    fn scalar(&self, value: &Scalar, paths: &Remainders) -> Outcomes {
        let mut met = 0;
        for (key, requirement) in self
            .requirements
            .iter()
            .enumerate()
            .filter(|(key, _)| paths[*key].is_some_and(str::is_empty))
        {
            if requirement.absent {
                return RULED_OUT;
            }
            if self.leaves[requirement.leaf]
                .terms
                .iter()
                .any(|term| term.accepts(value))
            {
                met |= 1 << key;
            }
        }
        1 << met
    }
}

fn join(left: Outcomes, right: Outcomes) -> Outcomes {
    sets(left)
        .flat_map(|a| sets(right).map(move |b| a | b))
        .fold(RULED_OUT, |outcomes, met| outcomes | 1 << met)
}

fn sets(mut outcomes: Outcomes) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let set = outcomes.trailing_zeros();
        outcomes &= outcomes.checked_sub(1)?;
        Some(set)
    })
}

/// What is left of a path below the member `name`, which may itself hold dots.
fn descend<'p>(path: &'p str, name: &str) -> Option<&'p str> {
    path.strip_prefix('.')?
        .strip_prefix(name)
        .filter(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Shows `visit` what lies at a path: each element of an array in turn, or an empty array itself.
pub(super) fn visit_at(members: &[Member], path: &str, visit: &mut impl FnMut(&Shape)) {
    fn enter(node: &Node, path: &str, visit: &mut impl FnMut(&Shape)) {
        match node.shape() {
            Shape::Array(items) if !items.is_empty() => {
                items.iter().for_each(|it| enter(it, path, visit))
            }
            shape if path.is_empty() => visit(shape),
            Shape::Object(members) => visit_at(members, path, visit),
            _ => {}
        }
    }
    for (name, node) in members {
        if let Some(rest) = descend(path, name) {
            enter(node, rest, visit);
        }
    }
}
