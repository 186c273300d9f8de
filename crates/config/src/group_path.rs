//! A group's place in the tree.

use crate::parse::BadValue;
use crate::text;
use crate::users::{self, Uid};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// Names joined by `/`, such as `lab/training`. The default is the root. No name holds a control character.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GroupPath(String);

impl GroupPath {
    pub const MAX_LEVELS: usize = 16;
    pub const MAX_BYTES: usize = 255;

    /// The root is the empty string.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('/')
    }

    pub fn depth(&self) -> usize {
        self.names().count()
    }

    /// Returns the ancestor that is `depth` levels below the root.
    pub fn ancestor(&self, depth: usize) -> Self {
        Self(self.names().take(depth).collect::<Vec<_>>().join("/"))
    }

    pub fn parent(&self) -> Option<Self> {
        Some(self.ancestor(self.depth().checked_sub(1)?))
    }

    /// Whether `other` is this group or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        let rest = other.0.strip_prefix(&self.0);
        rest.is_some_and(|rest| self.is_root() || rest.is_empty() || rest.starts_with('/'))
    }

    pub fn join(&self, below: &str) -> Result<Self, BadValue> {
        format!("{}/{below}", self.0).parse()
    }
}

impl FromStr for GroupPath {
    type Err = BadValue;

    fn from_str(typed: &str) -> Result<Self, BadValue> {
        let names = typed.split('/').map(str::trim);
        let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let path = names.join("/");
        let reason = if path.contains(text::is_active) {
            "a group's name cannot hold control characters"
        } else if path.contains(char::REPLACEMENT_CHARACTER) {
            "a group's name must be UTF-8 text"
        } else if names.iter().any(|name| matches!(*name, "." | "..")) {
            "\".\" and \"..\" are not names of groups"
        } else if path.starts_with('@') {
            "a leading @ marks a user, not a group"
        } else if names.len() > Self::MAX_LEVELS {
            &format!("groups nest at most {} levels deep", Self::MAX_LEVELS)
        } else if path.len() > Self::MAX_BYTES {
            &format!("a group's path is at most {} bytes", Self::MAX_BYTES)
        } else {
            return Ok(Self(path));
        };
        Err(BadValue::new(reason, "lab/training"))
    }
}

impl TryFrom<String> for GroupPath {
    type Error = BadValue;

    fn try_from(typed: String) -> Result<Self, BadValue> {
        typed.parse()
    }
}

impl fmt::Display for GroupPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.is_root() { "/" } else { &self.0 })
    }
}

/// One group of the ledger. Two users' groups with the same path have nothing to do with each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKey {
    /// A group with no owner is the machine's, and counts every user's processes under its path.
    pub owner: Option<Uid>,
    pub path: GroupPath,
}

impl GroupKey {
    /// Whether this group counts the processes that `user` runs in `group`.
    pub fn covers(&self, user: Uid, group: &GroupPath) -> bool {
        self.owner.is_none_or(|owner| owner == user) && self.path.contains(group)
    }
}

/// Names the group for use in a sentence: `group "lab"`, `user ana`, `the machine`.
impl fmt::Display for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.owner {
            _ if !self.path.is_root() => write!(f, "group \"{}\"", self.path),
            Some(owner) => write!(f, "user {}", text::printable(&users::user_name(owner))),
            None => f.write_str("the machine"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(typed: &str) -> GroupPath {
        typed.parse().unwrap()
    }

    #[test]
    fn stray_slashes_and_spaces_name_the_same_group() {
        assert_eq!(path(" /lab // training/ "), path("lab/training"));
        assert_eq!(path("/"), GroupPath::default());
    }

    #[test]
    fn a_group_contains_its_subtree_and_not_a_sibling_with_a_longer_name() {
        assert!(path("lab").contains(&path("lab/a")) && path("lab").contains(&path("lab")));
        assert!(path("/").contains(&path("lab")));
        assert!(!path("lab").contains(&path("labs")));
    }

    #[test]
    fn paths_past_the_bounds_or_with_tricks_are_refused() {
        assert_eq!(path(&"a/".repeat(16)).depth(), 16);
        for typed in [
            &"a/".repeat(17),
            &"a".repeat(256),
            "a/../b",
            "a\x1b[0m",
            "@bo",
        ] {
            assert!(typed.parse::<GroupPath>().is_err(), "{typed:?}");
        }
    }
}
