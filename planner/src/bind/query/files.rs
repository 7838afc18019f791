//! `read_files`.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakewire_catalog::{Need, Right};
use lakewire_syntax::ast::{self, ExprKind};
use lakewire_values::{Field, Result, bail, error, text};

use crate::bind::Binder;
use crate::bind::expr::constant;
use crate::bind::scope::Rel;
use crate::{FileRead, SourceKind};

impl Binder<'_> {
    pub(super) fn read_files(&mut self, call: &ast::Call, stream: bool) -> Result<Rel> {
        // Checked at once too, so that nothing is learnt about a path from the errors below.
        let right = Right::Superuser("read files");
        self.root.check(Need { user: self.text.user, right })?;
        self.need(right);

        let mut files = self.file_arguments(call)?;
        if stream && files.schema.is_none() {
            let declared = self.expect_streams_allowed()?.to_vec();
            let hinted = |field: &Field| files.hints.iter().any(|hint| hint.name.eq_ignore_ascii_case(&field.name));
            let declared: Vec<_> = declared.into_iter().filter(|field| !hinted(field)).collect();
            files.hints.extend(declared);
        } else if stream {
            self.expect_streams_allowed()?;
        }
        let columns = self.file_columns(&files)?;
        self.text.recorded.file_schemas.insert(files.key.clone(), columns.clone());
        let files = Arc::new(files);
        if stream {
            self.file_streams.push((files.clone(), columns.clone()));
        }
        let rel = self.scan("read_files", SourceKind::Files { files, columns: columns.clone(), stream }, &columns)?;
        Ok(Rel { streaming: stream, ..rel })
    }

    fn file_arguments(&mut self, call: &ast::Call) -> Result<FileRead> {
        let Some((ast::Argument { name: None, value: path }, named)) = call.args.split_first() else {
            bail!(UndefinedFunction, "read_files takes a path, and then options as name => value");
        };
        let mut options = BTreeMap::new();
        for ast::Argument { name, value } in named {
            let name = name
                .as_ref()
                .ok_or_else(|| error!(SyntaxError, "an option is written as name => value").at(value.position))?;
            if options.insert(name.name.to_lowercase(), self.file_argument(value)?).is_some() {
                return Err(error!(SyntaxError, "option {} is given more than once", name.name).at(name.position));
            }
        }
        FileRead::new(self.file_argument(path)?, options)
    }

    fn file_argument(&mut self, value: &ast::Expr) -> Result<String> {
        // No column can stand here, so double quotes make a string.
        if let ExprKind::Column(name) = &value.kind
            && let [quoted @ ast::Ident { quoted: true, .. }] = &name.0[..]
        {
            return Ok(quoted.name.clone());
        }
        let bound = self.detached(value, "read_files")?;
        match constant(&bound).filter(|value| !value.is_null()) {
            Some(value) => Ok(text::to_string(&value, &bound.ty, &self.text.env)),
            None => Err(error!(FeatureNotSupported, "an argument of read_files must be a constant that is not null")
                .at(value.position)),
        }
    }

    fn file_columns(&mut self, files: &FileRead) -> Result<Vec<Field>> {
        if let Some(declared) = &files.schema {
            return Ok(declared.clone());
        }
        let frozen = self.text.frozen.as_ref().and_then(|definition| definition.file_schemas.get(&files.key));
        let known = frozen.or_else(|| self.text.earlier_file_schemas.get(&files.key)).cloned();
        let inferred =
            if known.is_none() || self.text.infers_again { self.context.host.infer_columns(files)? } else { None };
        let mut columns = inferred.or(known).unwrap_or_default();
        for hint in &files.hints {
            match columns.iter_mut().find(|column| column.name.to_lowercase() == hint.name.to_lowercase()) {
                Some(column) => column.ty = hint.ty.clone(),
                None => columns.push(hint.clone()),
            }
        }
        if columns.is_empty() {
            return Err(error!(InvalidParameterValue, "there is no data at \"{}\" to infer a schema from", files.path)
                .with_hint(
                    "Put a file there first, or declare the columns, as in schema => 'id BIGINT, name STRING'.",
                ));
        }
        Ok(columns)
    }
}
