"""Traditional to Simplified conversion of the characters in the section and visit patterns.

Remote code cannot depend on OpenCC, so this is the subset of its table that those patterns need. A test checks that.
"""

_TRADITIONAL = (
    "來係個傢傳傷僅儘兒內兩則剋劃劇劑參問噹囑圖報壓婦媽學實專師帶彔後從復徵應擬數斷於旣時會朮査機檢沒況減"
    "湯無爺牀狀現產産當療癒癥發盡箇約紅細絃結給統經綫線緩繫繼續義聞脈腎腦臨與舊葯蔘薹藥處號術衕複見規親覺"
    "計討記訪訴診註証評詳認語調請論證議護變貼資質輔輕輸轉迴這連週進過適選遺醣醫針錄錢録錶鍼鏡門間閤闇陰陽"
    "隨電項須頭顧顯飯餘驗體髮鬚麪麫麵黃齣"
)
_SIMPLIFIED = (
    "来系个家传伤仅尽儿内两则克划剧剂参问当嘱图报压妇妈学实专师带录后从复征应拟数断于既时会术查机检没况减"
    "汤无爷床状现产产当疗愈症发尽个约红细弦结给统经线线缓系继续义闻脉肾脑临与旧药参苔药处号术同复见规亲觉"
    "计讨记访诉诊注证评详认语调请论证议护变贴资质辅轻输转回这连周进过适选遗糖医针录钱录表针镜门间合暗阴阳"
    "随电项须头顾显饭余验体发须面面面黄出"
)
_TABLE = str.maketrans(_TRADITIONAL, _SIMPLIFIED)


def simplify_characters(text: str) -> str:
    """Return `text` with those characters simplified. Offsets are unchanged."""
    return text.translate(_TABLE)
