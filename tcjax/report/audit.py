"""What an audit of a data set found, as a table and notes."""

from tcjax.data.audit import Audit
from tcjax.io.fields import some
from tcjax.report.document import Document, Table

_LISTED = 5


def audit_document(audit: Audit) -> Document:
    heading = "Features: not checked; name them with --features"
    if features := audit.features:
        rate = (
            f"{seconds:g} s a row"
            if (seconds := features.clip_seconds)
            else "no stated rate (--clip-seconds)"
        )
        heading = f"Features: {features.width} wide, {rate}" + f", from {features.encoder}" * bool(
            features.encoder
        )
    rows = [(s.path.name, s.format, f"{len(s.by_video()):,}", f"{len(s.queries):,}") for s in audit.splits]
    table = Table("Annotations", ("File", "Format", "Videos", "Queries"), rows, labels=2)
    notes = [] if audit.findings else ["No faults found."]
    for finding in audit.findings:
        severity, count = "error" if finding.fatal else "warning", len(finding.cases)
        notes.append(f"{severity}: {finding.place}: {finding.message}: {count:,}")
        notes += (f"  {case}" for case in finding.cases[:_LISTED])
        if count > _LISTED:
            notes.append(f"  and {count - _LISTED:,} more; --json lists them all")
    if audit.unread:
        notes.append(f"Not read, because of the suffix: {some([file.name for file in audit.unread])}")
    return Document(heading, [table] if rows else [], notes)
