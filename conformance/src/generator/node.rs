//! SQL text that remembers enough of its structure to be made smaller.

use std::fmt;

use super::types::Ty;

#[derive(Clone, Debug)]
pub enum Node {
    Text(String),
    Group(Role, Vec<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Plain,
    /// The query still has one right answer without it.
    Optional,
    /// Any expression of this type can stand here.
    Expr(Ty),
    /// The ORDER BY of the whole statement.
    FinalOrder,
}

/// Joins text and nodes into one node.
macro_rules! sql {
    ($($part:expr),* $(,)?) => { Node::Group($crate::generator::node::Role::Plain, vec![$(Node::from($part)),*]) };
}
pub(super) use sql;

impl Node {
    pub fn with(self, role: Role) -> Node {
        Node::Group(role, vec![self])
    }

    pub fn optional(self) -> Node {
        self.with(Role::Optional)
    }

    pub fn list(items: impl IntoIterator<Item = Node>) -> Node {
        let parts = items.into_iter().flat_map(|item| [", ".into(), item]);
        Node::Group(Role::Plain, parts.skip(1).collect())
    }

    pub fn is_ordered(&self) -> bool {
        self.descendants().iter().any(|node| matches!(node, Node::Group(Role::FinalOrder, _)))
    }

    /// Shorter trees that differ from this one at a node, counted in preorder. None is past the last node.
    pub fn smaller_at(&self, position: usize) -> Option<Vec<Node>> {
        let target = *self.descendants().get(position)?;
        let mut replacements = match target {
            Node::Group(Role::Optional, _) => vec![sql![]],
            Node::Group(role @ Role::Expr(ty), _) => {
                let inner = target.descendants().into_iter().skip(1);
                let alike = inner.filter(|node| matches!(node, Node::Group(inner, _) if inner == role));
                alike.cloned().chain([ty.null().into()]).collect()
            }
            _ => return Some(Vec::new()),
        };
        let length = target.to_string().len();
        replacements.retain(|node| node.to_string().len() < length);
        replacements.sort_by_cached_key(|node| node.to_string().len());
        Some(replacements.iter().map(|replacement| self.replacing(target, replacement)).collect())
    }

    /// This node and those below it, in preorder.
    fn descendants(&self) -> Vec<&Node> {
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        while let Some(node) = pending.pop() {
            found.push(node);
            if let Node::Group(_, children) = node {
                pending.extend(children.iter().rev());
            }
        }
        found
    }

    fn replacing(&self, target: &Node, replacement: &Node) -> Node {
        match self {
            _ if std::ptr::eq(self, target) => replacement.clone(),
            Node::Text(_) => self.clone(),
            Node::Group(role, children) => {
                Node::Group(*role, children.iter().map(|child| child.replacing(target, replacement)).collect())
            }
        }
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Node::Text(text.to_owned())
    }
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        Node::Text(text)
    }
}

impl From<Option<Node>> for Node {
    fn from(node: Option<Node>) -> Self {
        node.unwrap_or(sql![])
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Node::Text(text) => f.write_str(text),
            Node::Group(_, children) => children.iter().try_for_each(|child| child.fmt(f)),
        }
    }
}
