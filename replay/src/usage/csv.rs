//! Usage as CSV that a spreadsheet opens safely.

use gpuledger_schema::{GroupBy, UsageView};
use itertools::Itertools;

/// What a formula starts with. Some spreadsheets take the full-width forms too.
const FORMULA_MARKS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn usage_csv(rows: &[UsageView], group_by: Option<GroupBy>) -> Vec<u8> {
    type Column = (&'static str, fn(&UsageView) -> String);
    let columns: [Column; 8] = [
        ("tenant", |row| text(&row.tenant)),
        ("tenantId", |row| row.tenant_id.iter().join("")),
        ("allocation", |row| row.allocation.iter().join("")),
        ("model", |row| row.model.as_deref().map_or_default(text)),
        ("gpuHours", |row| row.gpu_hours.to_string()),
        ("unhealthyGpuHours", |row| row.unhealthy_gpu_hours.to_string()),
        ("leakedGpuHours", |row| row.leaked_gpu_hours.to_string()),
        ("unusedGpuHours", |row| row.unused_gpu_hours.to_string()),
    ];
    let columns =
        columns.iter().filter(|(name, _)| *name != "allocation" || group_by == Some(GroupBy::Allocation));
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(columns.clone().map(|(name, _)| name)).expect("a Vec takes any bytes");
    for row in rows {
        csv.write_record(columns.clone().map(|(_, cell)| cell(row))).expect("a Vec takes any bytes");
    }
    csv.into_inner().expect("a Vec takes any bytes")
}

/// Puts `'` before whatever could be read as a formula, also where `;` separates the cells.
fn text(name: &str) -> String {
    let is_formula = |cell: &str| {
        cell.trim_start_matches(|c: char| c.is_whitespace() || c == '"').starts_with(FORMULA_MARKS)
    };
    name.split(';').map(|cell| if is_formula(cell) { format!("'{cell}") } else { cell.to_owned() }).join(";")
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_becomes_a_formula() {
        for (name, written) in [
            ("acme-1", "acme-1"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-2", "'-2"),
            ("a;+1;b", "a;'+1;b"),
            ("＝1", "'＝1"),
        ] {
            assert_eq!(super::text(name), written);
        }
    }
}
