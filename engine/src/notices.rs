//! Notices and warnings on their way to a client. A plan may raise one on any thread, even while its rows are sent.

use std::sync::Arc;

use lakewire_values::{Error, Notice, Severity};
use parking_lot::Mutex;

/// A fault that a thousand files share is not worth a thousand lines.
const MAX_REMARKS: usize = 20;

#[derive(Clone, Default)]
pub(crate) struct Notices(Arc<Mutex<Raised>>);

#[derive(Default)]
struct Raised {
    unsent: Vec<Notice>,
    /// The statement's remarks, sent or not.
    remarks: Vec<(Severity, String)>,
}

impl Notices {
    pub fn push(&self, notice: Notice) {
        self.0.lock().unsent.push(notice);
    }

    /// Adds one about the input, unless the statement has made it already, or has made enough of its severity.
    pub fn remark(&self, severity: Severity, report: Error) {
        let mut raised = self.0.lock();
        let alike = || raised.remarks.iter().filter(|(other, _)| *other == severity);
        if alike().count() < MAX_REMARKS && alike().all(|(_, message)| message != report.message()) {
            raised.remarks.push((severity, report.message().to_owned()));
            raised.unsent.push(Notice { severity, report });
        }
    }

    pub fn warn(&self, report: Error) {
        self.remark(Severity::Warning, report);
    }

    pub fn begin_statement(&self) {
        self.0.lock().remarks.clear();
    }

    /// The statement's warnings about its input.
    pub fn warnings(&self) -> Vec<String> {
        let raised = self.0.lock();
        raised
            .remarks
            .iter()
            .filter(|(severity, _)| *severity == Severity::Warning)
            .map(|(_, message)| message.clone())
            .collect()
    }

    pub fn take(&self) -> Vec<Notice> {
        std::mem::take(&mut self.0.lock().unsent)
    }
}
