// Lays out a `ConditionDocument` (craquelure/loans/document.py).
#let report = json("document.json")

#let muted = rgb("#625a52")
#let rule = 0.4pt + rgb("#cfc7bc")
#let severity-colors = (ok: rgb("#1f6b3a"), warning: rgb("#8a5a00"), error: rgb("#b3261e"))
#let image-gap = 4mm
#let min-image-height = 45mm
#let column-width = 88mm
#let enlargements-per-row = 3
#let max-single-column-findings = 12

#set document(title: report.kind + ": " + report.name, author: "artauth")
#set text(font: ("Noto Sans", "DejaVu Sans"), size: 8.5pt)
#set par(spacing: 0.9em)
#set block(spacing: 1em)
#set page(
  paper: "a4",
  margin: (x: 15mm, top: 16mm, bottom: 16mm),
  header: text(7.5pt, muted, tracking: 0.06em, upper(report.kind)),
  footer: context text(7pt, muted)[
    #report.printed #h(1fr) Page #counter(page).display("1 of 1", both: true) \
    #text(severity-colors.error, sys.inputs.font_warning)
  ],
)
#set table(stroke: (bottom: rule, top: none, x: none), inset: (left: 0pt, right: 7pt, y: 3.2pt))
#show heading.where(level: 1): set text(15pt, weight: "semibold")
#show heading.where(level: 2): set text(10.5pt, weight: "semibold")
#show raw: set text(6.5pt)
// Typst does not wrap a word, and an id or a file name may be wider than its column.
#let allow-breaks(value) = {
  show regex("[!-~\p{Latin}\p{Greek}\p{Cyrillic}]{24,}"): word => {
    word.text.clusters().chunks(4).map(chunk => box(chunk.join())).join()
  }
  value
}

#let format-label(value) = text(7.5pt, muted, value)
#let format-cell(value) = if type(value) == str { allow-breaks(value) } else if "sha256" in value {
  raw(value.sha256)
} else {
  text(severity-colors.at(value.severity), weight: "semibold", value.text)
}

#let render-fields(fields) = grid(
  columns: (1fr,) * 4,
  column-gutter: 4mm,
  row-gutter: 2.6mm,
  ..fields.map(((name, value)) => grid.cell(
    colspan: if value.clusters().len() > 120 { 4 } else { 1 },
    [#format-label(name) \ #allow-breaks(value)],
  )),
)

#let render-pairs(pairs, format-value, row-gutter) = grid(
  columns: (43mm, 1fr),
  column-gutter: 3.4mm,
  row-gutter: row-gutter,
  ..pairs.map(((name, value)) => (format-label(allow-breaks(name)), format-value(value))).flatten(),
)
#let render-checksums(checksums) = render-pairs(checksums, raw, 1.5mm)

#let render-header(header) = {
  heading(allow-breaks(header.title))
  render-fields(header.fields)
  line(length: 100%, stroke: rule)
}

#let render-table(data) = {
  heading(level: 2, outlined: false, data.title)
  layout(size => {
    // An `auto` column of long values would leave no width for the others.
    let get-width(index) = if index == data.wide_column_index { 1fr } else {
      let cells = (data.header, ..data.rows).map(row => row.at(index)).dedup()
      let natural-width = calc.max(..cells.map(cell => measure(format-cell(cell)).width))
      let is-text = cells.all(cell => type(cell) == str)
      calc.min(natural-width + 8pt, size.width / if is-text { data.header.len() } else { 1 })
    }
    table(
      columns: range(data.header.len()).map(get-width),
      table.header(..data.header.map(format-label)),
      ..data.rows.flatten().map(format-cell),
    )
  })
}

#let render-image(item, max-height) = layout(size => {
  let natural = measure(image(item.image, height: max-height))
  let width = calc.min(size.width, natural.width)
  let height = max-height * (width / natural.width)
  box(clip: true, {
    image(item.image, width: width, alt: item.caption)
    for (name, corners) in item.outlines {
      let points = corners.map(((x, y)) => (x * width, y * height))
      for stroke in (2.4pt + black, 1.4pt + yellow) {
        place(top + left, polygon(stroke: stroke, ..points))
      }
      let (x, y) = points.fold((0pt, 0pt), (sum, point) => sum.zip(point).map(array.sum))
      let center-offset = (dx: x / points.len() - width / 2, dy: y / points.len() - height / 2)
      place(center + horizon, ..center-offset, box(fill: white, inset: 2pt, text(7pt, name)))
    }
  })
})

// Pairs of figures, which share `height`.
#let render-figures(figures, height) = for row in figures.chunks(2) {
  let row-count = calc.ceil(figures.len() / 2)
  grid(
    columns: (1fr,) * row.len(),
    column-gutter: image-gap,
    row-gutter: 1.6mm,
    ..row.map(item => render-image(item, calc.min(column-width, height / row-count))),
    ..row.map(item => format-label(allow-breaks(item.caption))),
  )
}

#let render-findings(findings) = if findings.len() > max-single-column-findings {
  set text(7pt)
  grid(
    columns: (1fr,) * 3,
    column-gutter: 3mm,
    row-gutter: 1.5mm,
    ..findings.map(item => [
      *#item.number* #item.title, #item.size: #format-cell(item.review)
      #allow-breaks(item.review_detail)
    ]),
  )
} else if findings != () {
  table(
    columns: (auto, auto, auto, auto, 1fr),
    table.header(..("No.", "Finding", "Size", "Review", "").map(format-label)),
    ..findings
      .map(item => (strong[#item.number], item.title, item.size)
        + (item.review, item.review_detail).map(format-cell))
      .flatten(),
  )
}

#let render-enlargements(findings) = grid(
  columns: (1fr,) * enlargements-per-row,
  gutter: 3mm,
  ..findings
    .map(item => grid(
      columns: (1fr, 1fr),
      column-gutter: 0.6mm,
      row-gutter: 1.4mm,
      ..(item.before, item.after).map(image.with(width: 100%, height: 28mm, fit: "contain")),
      grid.cell(colspan: 2, format-label[No. #item.number, before and after]),
    )),
)

#let signature-block = block(breakable: false, above: 1.4em, {
  format-label[
    This report compares photographs, in the areas shown. It does not show who took them, or of
    what: a print has the cracks of its original. Light can reveal or hide a crack, so a conservator
    should review each finding. Keep a copy: `artauth registry check --registry DIR --head HEAD`
    fails if the history up to a chain head was later rewritten or cut short.
  ]
  grid(
    columns: (22mm, 3fr, 3fr, 1.6fr),
    column-gutter: 4mm,
    row-gutter: 1.2mm,
    ..for party in ("For the lender", "For the borrower") {
      (grid.cell(align: bottom, format-label(party)),)
      (box(width: 100%, height: 7mm, stroke: (bottom: 0.5pt)),) * 3
    },
    [], ..("Name", "Signature", "Date").map(format-label),
  )
})

// Enlargements are omitted, and then the images shrink, until the check fits its page.
#let render-check(check, ending) = layout(size => {
  let enlarged = check.findings.filter(item => item.before != none)
  let render-content(image-height, enlargement-count) = block(width: size.width, {
    render-header(check.header)
    heading(level: 2, {
      if check.area != none [#allow-breaks(check.area): ]
      format-cell(check.status)
    })
    render-fields(check.fields)
    render-figures(check.figures, image-height)
    if enlargement-count > 0 { render-enlargements(enlarged.slice(0, enlargement-count)) }
    render-findings(check.findings)
    render-pairs(check.notes, allow-breaks, 2.2mm)
    line(length: 100%, stroke: rule)
    render-checksums(check.checksums)
    ending
  })
  let get-free-height(enlargement-count) = (
    size.height - measure(render-content(min-image-height, enlargement-count)).height - 2mm
  )
  let enlargement-count = (2, 1, 0)
    .map(row-count => calc.min(row-count * enlargements-per-row, enlarged.len()))
    .find(count => count == 0 or get-free-height(count) > 25mm)
  let free-height = get-free-height(enlargement-count)
  // If the text needs a second page anyway, the images have their full size.
  let image-height = if free-height < 0mm { 2 * column-width } else { min-image-height + free-height }
  render-content(image-height, enlargement-count)
})

#if report.summary != none {
  let summary = report.summary
  render-header(summary.header)
  grid(
    columns: (auto,) * summary.counts.len(),
    column-gutter: 9mm,
    ..summary.counts.map(((name, count)) => [#text(17pt, format-cell(count)) \ #format-label(name)]),
  )
  if summary.overview != none { render-figures((summary.overview,), 70mm) }
  for data in summary.tables.filter(data => data.rows != ()) { render-table(data) }
  render-checksums(summary.checksums)
  signature-block
}
#for check in report.checks {
  pagebreak(weak: true)
  render-check(check, if report.summary == none { signature-block })
}
