//! Expressions and conditions, from the forms in `grammar/rewrites.txt`.

use super::windows::Window;
use super::{Generator, Scope};
use crate::generator::dice::Dice;
use crate::generator::grammar;
use crate::generator::node::{Node, Role, sql};
use crate::generator::types::{BOOL, FLOAT8, INT4, NUMBERS, Ty};

/// What the placeholders of one form refer to.
pub struct Holes<'a> {
    scope: &'a Scope,
    ty: Ty,
    depth: usize,
    /// `$S` and `$C`, once they are chosen.
    subject: Option<Node>,
    condition: Option<Node>,
    pub window: Option<Window>,
}

impl<'a> Holes<'a> {
    pub(super) fn new(scope: &'a Scope, ty: Ty, depth: usize) -> Self {
        Self { scope, ty, depth, subject: None, condition: None, window: None }
    }
}

pub fn forms(section: &str) -> &'static [&'static str] {
    grammar::forms(&format!("rewrite {section}"))
}

impl Generator {
    pub(super) fn form(&mut self, section: &str) -> &'static str {
        self.pick(forms(section)).trim_matches('"')
    }

    pub(super) fn expr(&mut self, scope: &Scope, ty: Ty, depth: usize) -> Node {
        // Only the whole rows of joins can be NULL.
        let of_rows = forms(&format!("{} row", ty.name));
        if scope.rows.len() > 1 && !of_rows.is_empty() && self.chance(3) {
            return self.one_of(of_rows, &mut Holes::new(scope, ty, 0)).with(Role::Expr(ty));
        }
        if ty == BOOL && (depth > 0 || self.chance(70)) {
            return self.condition(scope, depth.saturating_sub(1));
        }
        let node = if depth == 0 {
            self.leaf(scope, ty)
        } else if self.nests(4) {
            self.scalar_subquery(scope, ty)
        } else {
            let section = if self.chance(35) { "any" } else { ty.name };
            self.one_of(forms(section), &mut Holes::new(scope, ty, depth - 1))
        };
        node.with(Role::Expr(ty))
    }

    /// Most often a plain value, since that is what rules look for.
    pub(super) fn operand(&mut self, scope: &Scope, ty: Ty) -> Node {
        let depth = self.pick(&[0, 0, 0, 1]);
        self.expr(scope, ty, depth)
    }

    pub(super) fn condition(&mut self, scope: &Scope, depth: usize) -> Node {
        let node = if depth > 0 && self.nests(25) {
            self.subquery_condition(scope)
        } else if depth > 0 && self.chance(40) {
            let section = if self.chance(10) { "any" } else { "bool" };
            self.one_of(forms(section), &mut Holes::new(scope, BOOL, depth - 1))
        } else if self.chance(3) {
            self.pick(&["true", "false", "null::bool", "(1 = 0)"]).into()
        } else {
            let ty = if self.chance(15) && !scope.of_type(FLOAT8).is_empty() { FLOAT8 } else { self.type_in(scope) };
            let mut holes = Holes::new(scope, ty, 0);
            holes.subject = Some(if ty == BOOL { self.leaf(scope, ty) } else { self.operand(scope, ty) });
            if self.chance(25) {
                self.one_of(forms("relation"), &mut holes)
            } else {
                let count = if depth == 0 { self.pick(&[1, 1, 1, 2]) } else { self.pick(&[1, 2, 2, 2, 3, 4]) };
                self.tests(&mut holes, count, None)
            }
        };
        node.with(Role::Expr(BOOL))
    }

    /// Comparisons of one column with constants, of which a rule keeps the tightest.
    pub(super) fn bounds(&mut self, scope: &Scope) -> Vec<Node> {
        let column = self.pick(&scope.values);
        let mut holes = Holes::new(scope, column.ty, 0);
        holes.subject = Some(column.sql);
        (0..self.between(2, 3)).map(|_| self.one_of(forms("bound"), &mut holes)).collect()
    }

    /// Lists and ranges on one value, under AND, OR and NOT. Rules merge tests of a kind, so often all have one form.
    fn tests(&mut self, holes: &mut Holes, count: usize, mut form: Option<&'static str>) -> Node {
        let node = if count == 1 {
            let form = form.unwrap_or_else(|| self.form("test"));
            self.one_of(&[form], holes)
        } else {
            if form.is_none() && self.chance(50) {
                form = Some(self.form("test"));
            }
            let on_left = self.between(1, count - 1);
            let left = self.tests(holes, on_left, form);
            let right = self.tests(holes, count - on_left, form);
            sql!["(", left, self.pick(&[" and ", " or "]), right, ")"]
        };
        let node = node.with(Role::Expr(BOOL));
        if self.chance(12) { sql!["(not ", node, ")"].with(Role::Expr(BOOL)) } else { node }
    }

    pub(super) fn aggregate(&mut self, rows: &Scope, ty: Ty, has_keys: bool) -> Node {
        let mut choices = forms(&format!("{} aggregate", ty.name)).to_vec();
        if !has_keys && !self.obstructs(100) {
            choices.retain(|form| !form.contains("distinct"));
        }
        let depth = self.pick(&[0, 0, 0, 1]);
        self.one_of(&choices, &mut Holes::new(rows, ty, depth)).with(Role::Expr(ty))
    }

    /// The type of one of the scope's values.
    pub(super) fn type_in(&mut self, scope: &Scope) -> Ty {
        if scope.values.is_empty() {
            return INT4;
        }
        self.weighted(&Vec::from_iter(scope.values.iter().map(|value| value.ty)))
    }

    pub(super) fn literal(&mut self, ty: Ty) -> String {
        let literal = self.form(&format!("{} literal", ty.name));
        match literal.chars().next() {
            Some('\'') => format!("{literal}::{}", ty.sql),
            Some('-') => format!("({literal})"),
            _ => literal.to_owned(),
        }
    }

    pub(super) fn literal_or_null(&mut self, ty: Ty) -> Node {
        if self.chance(20) { ty.null().into() } else { self.literal(ty).into() }
    }

    fn leaf(&mut self, scope: &Scope, ty: Ty) -> Node {
        let values = scope.of_type(ty);
        if values.is_empty() || self.chance(7) { self.literal_or_null(ty) } else { self.pick(&values).sql.clone() }
    }

    /// Something to compare a value of the type with.
    fn constant(&mut self, ty: Ty) -> Node {
        match self.between(0, 19) {
            0 => "null".into(),
            1..=5 => self.form(&format!("{} stranger", ty.name)).into(),
            _ => self.literal(ty).into(),
        }
    }

    /// A short list may become comparisons, and a long one a hash set.
    fn list(&mut self, ty: Ty) -> Node {
        let length = self.pick(&[1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 10, 36]);
        if self.chance(35) {
            return Node::series(", ", (0..length.min(6)).map(|_| self.constant(ty)));
        }
        let run = forms(&format!("{} run", if NUMBERS.contains(&ty) { "number" } else { ty.name }));
        let start = self.pick(&[0, 0, 1, 1, 2, 3, 4, 5]) % run.len();
        let mut items = Vec::from_iter(run[start..].iter().take(length).map(|item| Node::from(*item)));
        if self.chance(20) {
            items.push(self.constant(ty));
        }
        Node::series(", ", items)
    }

    /// Expands one of the forms that the scope has the rows for.
    pub(super) fn one_of(&mut self, choices: &[&str], holes: &mut Holes) -> Node {
        let Scope { rows, stored_rows, .. } = holes.scope;
        let lacks =
            |form: &str| form.contains("$row") && rows.is_empty() || form.contains("$stored") && stored_rows.is_empty();
        let form = self.pick(&Vec::from_iter(choices.iter().copied().filter(|form| !lacks(form))));
        let node = self.expand(form, holes);
        if grammar::is_call(form) { node } else { sql!["(", node, ")"] }
    }

    pub(super) fn expand(&mut self, form: &str, holes: &mut Holes) -> Node {
        grammar::filled(form, |name| self.fill(name, holes))
    }

    fn fill(&mut self, name: &str, holes: &mut Holes) -> Node {
        let Holes { scope, ty, depth, .. } = *holes;
        match name {
            "T" => self.expr(scope, ty, depth),
            "S" => holes.subject.get_or_insert_with(|| self.expr(scope, ty, depth)).clone(),
            "C" => holes.condition.get_or_insert_with(|| self.condition(scope, depth)).clone(),
            "any" => {
                let ty = self.type_in(scope);
                self.expr(scope, ty, depth)
            }
            "constant" => self.constant(ty),
            "literal" => self.literal_or_null(ty),
            "type" => ty.sql.into(),
            "list" => self.list(ty),
            "row" => sql![self.pick(&scope.rows), self.pick(&["", ".*"])],
            "stored" => self.pick(&scope.stored_rows).into(),
            "direction" => self.direction().into(),
            "over" => match &holes.window {
                Some(Window { rows, frame }) => sql![" over (", rows.clone(), frame.clone(), ")"],
                None => {
                    self.chance(15).then(|| sql![" filter (where ", self.condition(scope, 0), ")"].optional()).into()
                }
            },
            "ordered" => sql![" over (", holes.window.as_ref().map(|window| window.rows.clone()), ")"],
            _ => match Ty::named(name) {
                Some(ty) => self.expr(scope, ty, depth),
                None => self.form(name).into(),
            },
        }
    }
}
