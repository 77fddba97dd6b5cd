"""Words that catalogues use in place of, or beside, an artist's name, in normalized form."""

CULTURES = frozenset(
    """
    african america american andalusian anglo aragonese argentine armenian asian australian
    austria austrian aztec bavarian belgian belgium bengali bohemian bolognese brazilian britain
    british bulgarian burgundian burmese byzantine canadian castilian catalan chilean china
    chinese colombian coptic cretan croatian cuban czech danish deutsch deutscher dutch egypt
    egyptian emilian england english espagnole espanol espanola ethiopian etruscan european
    ferrarese fiamminga fiammingo filipino finnish flamand flamande flamisch flamischer flanders
    flemish florentine francais francaise france franco franconian franzosisch franzosischer
    french genoese german germany greece greek hispano hollandaise hollands hungarian india
    indian indonesian iran iranian irish islamic italian italiana italiano italien italienisch
    italienischer italienne italo italy japan japanese kolner korea korean lombard lombardo maya
    mexican mexico milanese mughal navajo neapolitan nederlands nepal nepalese netherlandish
    netherlands niederlandisch niederlandischer norwegian ottoman paduan pahari persia persian
    peru peruvian polish portugal portuguese qajar rajasthani rajput rhenish roman romanian
    russia russian safavid saxon scandinavian scotland scottish serbian sienese spain spanish
    suddeutsch swabian swedish swiss switzerland thai thailand tibet tibetan tirolese turkey
    turkish tuscan tyrolean ukrainian umbrian valencian venetian veneto vietnamese vlaams welsh
    westphalian zealand
    """.split()  # noqa: SIM905
)
"""Nationalities, peoples and countries."""

NON_SURNAME_CULTURES = frozenset(
    """
    american austrian british china chinese dutch egypt egyptian flemish india indian iran iranian
    italian italy japan japanese korea korean mexican mexico netherlandish netherlands peruvian
    portuguese russian spanish tibet tibetan
    """.split()  # noqa: SIM905
)
"""The `CULTURES` that cannot be a surname before a comma, unlike that in "French, Jared"."""

SURNAME_CULTURES = frozenset(
    """
    fiammingo francais franco lombard lombardo saxon veneto
    """.split()  # noqa: SIM905
)
"""The `CULTURES` that on their own are more often an artist's surname."""

PERIOD_WORDS = frozenset(
    """
    centuries century dynasty eeuw jahrhundert jh period secolo siecle siglo
    """.split()  # noqa: SIM905
)
"""Words that mark a period."""

CULTURE_MODIFIERS = frozenset(
    """
    active ad amsterdam and antwerp artist artists bc bce bologna bruges brussels ce central
    circa cologne colonial del early east eastern export first florence from ghent gothic
    haarlem half in late london lower maker master meister mid middle milan miniaturist mosaic
    naples native new north northern of or painter paris peintre pennsylvania pittore primitives
    quarter rhine romanesque rome sculptor second siena south southern the to um upper venice
    west western
    """.split()  # noqa: SIM905
)
"""Words that accompany a culture or a period, and name no artist there."""

CREATOR_WORDS = frozenset(
    """
    a and aquarellist architect artist artista artiste artists auteur author autograph autor
    autora autore autrice baron by calligrapher count created creator da dame de den der
    designed designer di don dr draftsman draftsperson draughtsman draughtsperson drawn du
    engraved engraver etched etcher executed father fotograaf fotograf fra frei graveur
    hersteller illuminated illuminator illustrated illustrator in inscribed konstnar kunstenaar
    kunstler kunstlerin la lady le lithographer lord madame made main maker maler malerin
    miniaturist miss mme mr mrs ms no none object painted painter painting pastelist peintre
    photographed photographer pintor pintora pittore pittrice primary printmaker producer prof
    rev reverend schilder sculptor signed sir sister suor tekenaar ten ter the van vervaardiger
    visual von watercolorist watercolourist zeichner
    """.split()  # noqa: SIM905
)
"""The words of a maker's role, in the singular, and of titles and particles before a name."""
