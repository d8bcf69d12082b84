// Multiplies each plane of a by c4.
void doitgen(int nr, int nq, int np, double a[nr][nq][np], double c4[np][np], double out[nr][nq][np]) {
    for (int r = 0; r < nr; r++)
        for (int q = 0; q < nq; q++)
            for (int p = 0; p < np; p++) {
                out[r][q][p] = 0;
                for (int s = 0; s < np; s++) out[r][q][p] += a[r][q][s] * c4[s][p];
            }
}
