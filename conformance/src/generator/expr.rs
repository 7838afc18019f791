//! Expressions of a given type.

use super::dice::Dice;
use super::node::{Node, Role, sql};
use super::scope::{Scope, mentions, of_type};
use super::types::{BOOL, INT4, ORDERED, QUOTIENT, Ty};
use super::{Generator, grammar};

/// What the placeholders of one form refer to.
#[derive(Clone, Copy)]
struct Holes<'a> {
    scope: &'a Scope,
    depth: usize,
    /// `$T`, `$U` and `$V`.
    types: [Ty; 3],
    window: Option<Windowing>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Windowing {
    /// Peers get the same result, whatever their order.
    ByValue,
    /// The result may depend on a row's position. A query has one such at most, as two could order duplicates apart.
    ByPosition,
}

impl Generator {
    pub fn ordered_type(&mut self) -> Ty {
        self.weighted(&ORDERED)
    }

    pub fn expr(&mut self, scope: &Scope, ty: Ty, depth: usize) -> Node {
        let is_leaf = depth == 0 || self.chance(15);
        let has_key = !of_type(&scope.columns, ty).is_empty();
        let node = match &scope.ungrouped {
            Some(rows) if self.chance(if is_leaf && !has_key { 80 } else { 35 }) => self.aggregate(rows, ty, depth),
            _ if is_leaf && ty != QUOTIENT => self.leaf(scope, ty),
            _ => {
                let nests = ty.is_ordered() && self.nests(if ty == BOOL { 25 } else { 10 });
                let forms = match ty {
                    _ if nests => forms_of(ty, "subquery"),
                    _ if ty.is_ordered() && self.chance(if ty == BOOL { 5 } else { 18 }) => {
                        grammar::forms("any").into()
                    }
                    BOOL if self.chance(65) => grammar::forms("condition").into(),
                    _ => grammar::forms(ty.name).into(),
                };
                self.one_of(&forms, scope, ty, depth, None)
            }
        };
        node.with(Role::Expr(ty))
    }

    /// An expression whose equal values print alike.
    pub fn key(&mut self, scope: &Scope, ty: Ty, depth: usize) -> Node {
        canonical(self.expr(scope, ty, depth), ty)
    }

    pub fn aggregate(&mut self, rows: &Scope, ty: Ty, depth: usize) -> Node {
        let forms = forms_of(ty, "aggregate");
        let call = self.one_of(&forms, rows, ty, depth.min(2), None);
        let text = call.to_string();
        if mentions(&text, &rows.columns) || !mentions(&text, &rows.outer) {
            return call;
        }
        // An aggregate of outer columns alone would belong to the outer query.
        self.one_of(&forms, &Scope { outer: Vec::new(), ..rows.clone() }, ty, depth.min(2), None)
    }

    pub fn window(&mut self, scope: &Scope, ty: Ty, windowing: Windowing) -> Option<Node> {
        let mut forms = forms_of(ty, "window");
        if forms.is_empty() || self.chance(50) {
            forms.extend(forms_of(ty, "aggregate").into_iter().filter(|form| form.contains("$over")));
        }
        forms.retain(|form| windowing == Windowing::ByPosition || !form.contains("$order"));
        (!forms.is_empty()).then(|| self.one_of(&forms, scope, ty, 2, Some(windowing)).with(Role::Expr(ty)))
    }

    /// A call that returns a set.
    pub fn set(&mut self, scope: &Scope, ty: Ty) -> Option<Node> {
        let forms = grammar::forms(&format!("{} set", ty.name));
        (!forms.is_empty()).then(|| self.one_of(forms, scope, ty, 2, None))
    }

    fn leaf(&mut self, scope: &Scope, ty: Ty) -> Node {
        let (local, outer) = (of_type(&scope.columns, ty), of_type(&scope.outer, ty));
        let columns = if !outer.is_empty() && (local.is_empty() || self.chance(30)) { outer } else { local };
        if !columns.is_empty() && self.chance(78) {
            return self.pick(&columns).sql.as_str().into();
        }
        if self.chance(10) {
            return ty.null().into();
        }
        let literal = self.pick(grammar::forms(&format!("{} literal", ty.name)));
        match literal.chars().next() {
            Some('\'') => format!("{literal}::{}", ty.sql).into(),
            Some('-') => format!("({literal})").into(),
            _ => literal.into(),
        }
    }

    fn one_of(&mut self, forms: &[&str], scope: &Scope, ty: Ty, depth: usize, window: Option<Windowing>) -> Node {
        let form = self.pick(forms);
        let types = [ty, self.ordered_type(), self.ordered_type()];
        let node = self.expand(form, Holes { scope, depth: depth.saturating_sub(1), types, window });
        if grammar::is_call(form) { node } else { sql!["(", node, ")"] }
    }

    fn expand(&mut self, form: &str, holes: Holes) -> Node {
        grammar::filled(form, |name| self.fill(name, holes))
    }

    fn fill(&mut self, name: &str, holes: Holes) -> Node {
        let Holes { scope, depth, types, window } = holes;
        let type_of =
            |name| ["T", "U", "V"].iter().position(|own| *own == name).map(|at| types[at]).or(Ty::named(name));
        let (kind, rest) = name.split_once('_').unwrap_or((name, ""));
        let arguments: Vec<Ty> = rest.split('_').filter_map(type_of).collect();
        match (kind, &arguments[..]) {
            ("key", &[ty]) => self.key(scope, ty, depth),
            ("raw", [ty]) => self.pick(grammar::forms(&format!("{} literal", ty.name))).into(),
            ("type", [ty]) => ty.sql.into(),
            ("query", types @ [_, ..]) => self.subquery(scope, types),
            ("scalar", &[ty]) => self.scalar_subquery(scope, ty),
            ("direction", []) => self.direction().into(),
            ("order", []) => {
                let first = self.chance(60).then(|| {
                    let ty = self.ordered_type();
                    // The cast keeps a bare literal from being read as a position.
                    sql!["cast(", self.expr(scope, ty, 0), " as ", ty.sql, ")", self.direction(), ", "].optional()
                });
                let identity: Vec<_> = scope.identity.iter().map(|key| sql![key.as_str(), self.direction()]).collect();
                sql![first, Node::list(identity)]
            }
            ("partition", []) => {
                let ty = if self.chance(50) { INT4 } else { self.ordered_type() };
                self.chance(60).then(|| sql!["partition by ", self.expr(scope, ty, depth), " "].optional()).into()
            }
            ("filter", []) => {
                let scope = Scope { ungrouped: None, ..scope.clone() };
                self.chance(20).then(|| sql![" filter (where ", self.expr(&scope, BOOL, 1), ")"].optional()).into()
            }
            ("over", []) => {
                let form = match window {
                    None => "$filter",
                    Some(Windowing::ByPosition) if self.chance(50) => "$filter over ($partition$rows)",
                    Some(_) => "$filter over ($partition$peers)",
                };
                self.expand(form, holes)
            }
            _ => match type_of(name) {
                Some(ty) => self.expr(scope, ty, depth),
                None => {
                    let choices = grammar::forms(name);
                    assert!(!choices.is_empty(), "the grammar has no ${name}");
                    let form = self.pick(choices).trim_matches('"');
                    self.expand(form, holes)
                }
            },
        }
    }
}

pub fn canonical(node: Node, ty: Ty) -> Node {
    let (before, after) = ty.canonical();
    sql![before, node, after]
}

/// A type's own forms of some kind, and those for every ordered type.
fn forms_of(ty: Ty, kind: &str) -> Vec<&'static str> {
    let general = if ty.is_ordered() { grammar::forms(&format!("any {kind}")) } else { &[] };
    [grammar::forms(&format!("{} {kind}", ty.name)), general].concat()
}
