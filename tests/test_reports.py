from types import SimpleNamespace

from artauth.reports.html import render_template


def test_artist_names_lose_underscores_and_file_names_keep_them():
    row = SimpleNamespace(image="a_b.jpg", label="Jan_Steen", said="<i>_Hals", probability=0.5)
    html = render_template("disputed.html", disputed=[row])
    assert "<td>a_b.jpg</td><td>Jan Steen</td><td>&lt;i&gt; Hals</td>" in html
